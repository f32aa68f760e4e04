apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  template:
    spec:
      # Longer than the longest step. One that is cut short runs again on another worker.
      terminationGracePeriodSeconds: 300
      containers:
        - name: main
          env:
            - name: OPENAI_API_KEY
              valueFrom:
                secretKeyRef: {name: ensemble, key: OPENAI_API_KEY, optional: true}
          # A rollout goes on only when the new worker has joined the fleet.
          startupProbe:
            exec:
              command: [sh, -c, 'ensemble workers --name "worker@`hostname`"']
            periodSeconds: 5
            timeoutSeconds: 20
            failureThreshold: 60
          # It fails only if Redis answers and does not know this worker: an outage must not end running work.
          livenessProbe:
            exec:
              command: [sh, -c, 'ensemble workers --name "worker@`hostname`"; test $? -ne 4']
            periodSeconds: 60
            timeoutSeconds: 20
            failureThreshold: 3
