# Needs the image in your registry, a claim `shortlist-models` that holds the repository, and:
#   kubectl create secret generic shortlist-tokens --from-file=tokens
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shortlist
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: shortlist}
  template:
    metadata:
      labels: {app: shortlist}
    spec:
      # Kubernetes would set SHORTLIST_PORT to a URL, and the server reads it as --port.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # Longer than the drain delay and the drain together.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: shortlist}
      containers:
        - name: shortlist
          image: shortlist:0.1.0
          env:
            - {name: SHORTLIST_TOKEN_FILE, value: /secrets/tokens}
            # For live features and changes to profiles, all replicas need one store:
            # - name: SHORTLIST_STATE
            #   valueFrom: {secretKeyRef: {name: shortlist-state, key: url}}
            # Calls keep arriving until every proxy has heard that the pod is stopping.
            - {name: SHORTLIST_DRAIN_DELAY, value: "5"}
            - {name: SHORTLIST_DRAIN_SECONDS, value: "20"}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
          # There is one worker for each core of the limit.
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {cpu: "2", memory: 2Gi}
          # The ports answer only once the models are loaded.
          startupProbe:
            httpGet: {path: /v2/health/ready, port: http}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: tokens, mountPath: /secrets, readOnly: true}
            - {name: work, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: shortlist-models, readOnly: true}
        - name: tokens
          secret: {secretName: shortlist-tokens}
        - name: work
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: shortlist
spec:
  selector: {app: shortlist}
  ports:
    - {name: http, port: 8000, targetPort: http}
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: kubernetes.io/h2c}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: shortlist
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: shortlist}
