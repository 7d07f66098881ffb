//! OTLP. The cases are JSON, which is read by way of protobuf.

use twinmon_formats::{Options, OtlpReader, otlp_from_json};

use crate::{NOW, Outcome};

/// In `metrics`, `@` stands for a time and `~` for cumulative temporality.
pub fn request(resource: &[(&str, &str)], metrics: &str) -> String {
    let attribute = |(key, value): &(&str, &str)| {
        format!("{{'key':'{key}','value':{{'stringValue':'{value}'}}}}")
    };
    let resource = resource.iter().map(attribute).collect::<Vec<_>>().join(",");
    let metrics =
        metrics.replace('@', "'timeUnixNano':'5000000'").replace('~', "'aggregationTemporality':2");
    let body = format!(
        "'resource':{{'attributes':[{resource}]}},'scopeMetrics':[{{'metrics':[{metrics}]}}]"
    );
    format!("{{'resourceMetrics':[{{{body}}}]}}").replace('\'', "\"")
}

fn read(resource: &[(&str, &str)], metrics: &str) -> Outcome {
    let message = otlp_from_json(request(resource, metrics).as_bytes()).expect("it is JSON");
    Outcome::of(OtlpReader::new(&message), Options::new(NOW))
}

pub const CASES: [(&str, &str, &str); 11] = [
    (
        "{'name':'a.b','unit':'By/s','gauge':{'dataPoints':[{@,'asInt':'-3'}]}}",
        "/a_b_bytes_per_second -3 @5",
        "",
    ),
    (
        "{'name':'total.x','unit':'s','sum':{~,'isMonotonic':true,'dataPoints':[{@,'asDouble':1}]}}",
        "/x_seconds_total 1 @5",
        "",
    ),
    (
        "{'name':'2x','unit':'1','sum':{~,'data_points':[{@,'asDouble':'-Infinity'}]}}",
        "/_2x_ratio -inf @5",
        "",
    ),
    ("{'name':'a','unit':'{req}','gauge':{'dataPoints':[{@,'flags':1}]}}", "/a NaN @60000", ""),
    (
        "{'name':'h','histogram':{~,'dataPoints':[{@,'count':6,'sum':2.5,'bucketCounts':['1',2,3],'explicitBounds':[0.5,1]}]}}",
        r#"/h_bucket{le="0.5"} 1 @5 | /h_bucket{le="1"} 3 @5 | /h_bucket{le="+Inf"} 6 @5 | /h_sum 2.5 @5 | /h_count 6 @5"#,
        "",
    ),
    (
        "{'name':'s','summary':{'dataPoints':[{@,'count':1,'quantileValues':[{'value':4}]}]}}",
        r#"/s{quantile="0"} 4 @5 | /s_sum 0 @5 | /s_count 1 @5"#,
        "",
    ),
    (
        "{'name':'a','gauge':{'dataPoints':[{@,'asInt':1,'attributes':[{'key':'k_1','value':{'boolValue':true}},{'key':'k.1','value':{'intValue':'-7'}},{'key':'9','value':{'arrayValue':{'values':[{'stringValue':'x'}]}}}]}]}}",
        r#"/a{k_1="-7;true",key_9="[\"x\"]"} 1 @5"#,
        "",
    ),
    (
        "{'name':'d','sum':{'aggregationTemporality':1,'dataPoints':[{@,'asInt':1},{@,'asInt':1}]}}",
        "",
        "2 refused as delta",
    ),
    ("{'name':'e','exponentialHistogram':{~,'dataPoints':[{@}]}}", "", "native_histogram"),
    (
        "{'name':5},{'name':'a','gauge':{'dataPoints':[{@,'asInt':'x'},{'asInt':1},{@},{@,'asInt':2}]}}",
        "/a 2 @5",
        "4 refused as malformed",
    ),
    (
        "{'name':'a','gauge':{'dataPoints':[{@,'asInt':1,'exemplars':[{'spanId':'ab'}]}]}}",
        "/a 1 @5",
        "exemplar",
    ),
];

#[test]
fn metrics() {
    for (metrics, samples, complaint) in CASES {
        read(&[], metrics).check(samples, complaint);
    }
    assert!(otlp_from_json(b"[]").is_err());
    assert!(otlp_from_json(request(&[], &"[".repeat(9999)).as_bytes()).is_err());
}

#[test]
fn the_resource_names_job_and_server() {
    let metric = "{'name':'a','gauge':{'dataPoints':[{@,'asInt':2}]}}";
    let service = [("service.namespace", "n"), ("service.name", "s"), ("service.instance.id", "i")];
    read(&service, metric).check(r#"i/a{job="n/s"} 2 @5"#, "");
    read(&[("host.name", "h")], metric)
        .check(r#"h/a 2 @5 | h/target_info{host_name="h"} 1 @5"#, "");
}
