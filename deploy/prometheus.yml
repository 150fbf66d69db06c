scrape_configs:
  - job_name: perfd
    static_configs:
      - targets: ["127.0.0.1:9411"]
    # If the daemon has a token:
    #authorization:
    #  credentials_file: /etc/prometheus/perfd-token
