# Read by both Prometheus and the agent. ADDRESS is an exporter that shows how it was asked.
global:
  scrape_interval: 1s
scrape_configs:
  - job_name: plain
    basic_auth: { username: ann, password_file: secret }
    params: { module: [a, b c] }
    static_configs:
      - targets: [ADDRESS]
        labels: { zone: 1.10, exported_zone: taken, __hidden: x }
  - job_name: honoured
    honor_labels: true
    honor_timestamps: false
    authorization: { type: Token, credentials_file: secret }
    static_configs: [{ targets: [ADDRESS], labels: { zone: z, instance: named } }]
  - job_name: limited
    sample_limit: 2
    static_configs: [{ targets: [ADDRESS], labels: { instance: limited } }]
  - job_name: probe
    bearer_token: token
    metrics_path: /probe
    params: { target: [first, second] }
    file_sd_configs: [{ files: [targets-*.json] }]
    relabel_configs:
      - { source_labels: [__meta_role], regex: spare, action: drop }
      - { source_labels: [__address__], target_label: __param_target }
      - { source_labels: [__param_target], target_label: instance }
      - { target_label: __address__, replacement: ADDRESS }
      - { action: labelmap, regex: __meta_(r.+) }
      - { source_labels: [__meta_filepath], regex: .*/(.*)\.json, target_label: file }
      - { source_labels: [instance], modulus: 1000003, target_label: shard, action: hashmod }
      - source_labels: [role, missing, instance]
        separator: "@"
        regex: (?P<role>\w+)@@(\w+):(\d+)
        target_label: ${role}_port
        replacement: $3-${2}x-$2x-$$-$9
      - { source_labels: [role], target_label: upper, action: UpperCase }
      - { source_labels: [__scheme__, __metrics_path__, __scrape_interval__], target_label: how }
    metric_relabel_configs:
      - { source_labels: [__name__], regex: go_.*|up, action: drop }
      - { source_labels: [__name__], regex: cpu_(.*), target_label: __name__, replacement: p_$1 }
      - { source_labels: [mode], target_label: lower, action: lowercase }
      - { source_labels: [a], target_label: b, action: dropequal }
      - { source_labels: [mode], regex: Idle, target_label: instance, replacement: moved }
      - { source_labels: [mode], regex: User, target_label: upper, replacement: "" }
      - { source_labels: [mode], regex: Use, target_label: unanchored, replacement: x }
      - { source_labels: [mode], regex: "", target_label: modeless, replacement: "yes" }
      - { regex: exported_.*|a, action: labeldrop }
  - job_name: kept
    static_configs: [{ targets: [ADDRESS], labels: { instance: kept } }]
    metric_relabel_configs:
      - { source_labels: [__name__], regex: cpu.*|asked, action: keep }
      - { source_labels: [a], target_label: b, action: keepequal }
      - { regex: __name__|job|mode|path, action: labelkeep }
