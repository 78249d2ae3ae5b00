# Three hosts, for clients inside the Kubernetes cluster. Set the image to where you pushed it.
# A StatefulSet gives all its pods one Secret, so they share a bundle:
#   roqctl security init secrets --hosts roq
#   kubectl create secret generic roq-bundle --from-file secrets/roq
apiVersion: v1
kind: Service
metadata:
  name: roq
spec:
  clusterIP: None
  # A host is ready only once it has found the GCM by name.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: roq}
  ports:
    - {name: lookup, port: 5000}
    - {name: http, port: 5080}
    - {name: gateway, port: 5200}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: roq
spec:
  serviceName: roq
  replicas: 3
  podManagementPolicy: Parallel
  minReadySeconds: 5
  selector:
    matchLabels: {app.kubernetes.io/name: roq}
  template:
    metadata:
      labels: {app.kubernetes.io/name: roq}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/scheme: https
        prometheus.io/port: "5080"
    spec:
      terminationGracePeriodSeconds: 55 # roqd drains for up to 50 s
      automountServiceAccountToken: false
      # Service links would set ROQ_* variables, which roqd reads as settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: roq}
      containers:
        - name: roqd
          image: roq
          imagePullPolicy: IfNotPresent
          args:
            - --listen=0.0.0.0
            - --advertise=$(POD_NAME).roq.$(POD_NAMESPACE).svc
            - --data-dir=/data
            - --security=/security
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: ROQ_GCM # for roqd, and for roqctl under kubectl exec
              value: roq-0.roq.$(POD_NAMESPACE).svc,roq-1.roq.$(POD_NAMESPACE).svc,roq-2.roq.$(POD_NAMESPACE).svc
            - name: ROQ_CREDENTIALS # for roqctl under kubectl exec
              value: /security
          ports:
            - {name: lookup, containerPort: 5000}
            - {name: admin, containerPort: 5003}
            - {name: topology, containerPort: 5005}
            - {name: http, containerPort: 5080}
            - {name: host, containerPort: 5100}
            - {name: gateway, containerPort: 5200}
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: HTTPS}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: HTTPS}
            periodSeconds: 2
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: bundle, mountPath: /security, readOnly: true}
      volumes:
        - name: bundle
          secret:
            secretName: roq-bundle
            defaultMode: 0440 # root owns the files, and roqd reads them through fsGroup
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          # A durable queue's default retention is at most half of what this leaves beside --disk-reserve.
          requests: {storage: 1Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: roq
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: roq}
