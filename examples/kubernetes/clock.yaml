apiVersion: apps/v1
kind: Deployment
metadata:
  name: haspassed
spec:
  replicas: 2 # one leads and one stands by; the lease is in RabbitMQ
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app.kubernetes.io/name: haspassed }
  template:
    metadata:
      labels: { app.kubernetes.io/name: haspassed }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
        prometheus.io/path: /metrics
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # a Service named haspassed would set HASPASSED_* variables
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: haspassed }
      containers:
        - name: clock
          image: haspassed:0.3.0 # build the Dockerfile, and push it to your registry
          args: [run, --zone, Europe/London, --zone, America/New_York, --log-format, json]
          env:
            - name: HASPASSED_HTTP
              value: 0.0.0.0:8080
            - name: HASPASSED_BROKER
              valueFrom:
                secretKeyRef: { name: haspassed, key: broker }
          ports:
            - { name: http, containerPort: 8080 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 30
          # Liveness leaves the broker out: restarting the clock does not bring a broker back.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 3
          # A standby is ready too, so a rollout never waits for the lease.
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            requests: { cpu: 50m, memory: 96Mi }
            limits: { memory: 192Mi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
