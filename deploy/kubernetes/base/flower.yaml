apiVersion: v1
kind: Service
metadata:
  name: flower
spec:
  selector: {app: flower}
  ports:
    - {name: http, port: 5555}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: flower
spec:
  replicas: 1
  selector:
    matchLabels: {app: flower}
  template:
    metadata:
      labels: {app: flower}
    spec:
      containers:
        - name: main
          command: [ensemble, flower, --address=0.0.0.0, --port, "5555"]
          ports:
            - {name: http, containerPort: 5555}
          env:
            - name: FLOWER_PASSWORD
              valueFrom:
                secretKeyRef: {name: ensemble, key: FLOWER_PASSWORD}
            - name: FLOWER_BASIC_AUTH
              value: admin:$(FLOWER_PASSWORD)
          readinessProbe:
            httpGet: {path: /healthcheck, port: http}
          livenessProbe:
            httpGet: {path: /healthcheck, port: http}
            initialDelaySeconds: 30
            timeoutSeconds: 5
