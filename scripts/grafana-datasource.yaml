# Adds twinmon to Grafana. Copy this into /etc/grafana/provisioning/datasources/ and restart Grafana.
apiVersion: 1

datasources:
  - name: twinmon
    uid: twinmon
    type: prometheus
    access: proxy
    url: http://127.0.0.1:7480
    jsonData:
      # A series holds one sample a minute. Grafana derives its steps and $__rate_interval from this.
      timeInterval: 60s
      httpMethod: POST
      prometheusType: Prometheus
      prometheusVersion: 3.0.0
      manageAlerts: false
      # To show what the other pairs hold, with a warning, while a whole pair is down:
      # customQueryParameters: partial=true

    # From another machine use https:// and the token in reader.toml:
    # basicAuth: true
    # basicAuthUser: grafana
    # secureJsonData:
    #   basicAuthPassword: $TWINMON_READER_TOKEN
