# One Deployment for each ensemble. They name no replicas, so that applying them never undoes any scaling.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: room-service
  labels: {role: worker}
spec:
  selector:
    matchLabels: {app: room-service}
  template:
    metadata:
      labels: {app: room-service}
    spec:
      containers:
        - name: main
          command: [celery, -A, examples.hotel.app, worker]
          args: [-Q, room-service, -n, worker@%h, --loglevel=INFO]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kitchen
  labels: {role: worker}
spec:
  selector:
    matchLabels: {app: kitchen}
  template:
    metadata:
      labels: {app: kitchen}
    spec:
      containers:
        - name: main
          command: [celery, -A, examples.hotel.app, worker]
          args: [-Q, kitchen, -n, worker@%h, --concurrency=4, --loglevel=INFO]
