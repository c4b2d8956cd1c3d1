---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: revisions.sluice.dev
spec:
  group: sluice.dev
  names:
    kind: Revision
    listKind: RevisionList
    plural: revisions
    singular: revision
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.sourceRef.name
      name: Source
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          Revision fixes a source's runtime inputs and has one golden snapshot. The operator makes it, and removes it once
          neither its source nor any actor uses it.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: RevisionSpec never changes.
            properties:
              artifacts:
                description: Artifacts are fetched before the containers start, and
                  mounted read-only in each.
                items:
                  description: Artifact is fixed content from exactly one of git,
                    an OCI registry and S3.
                  properties:
                    git:
                      description: GitArtifact is the tree of one commit.
                      properties:
                        commit:
                          description: Commit is a full commit id.
                          type: string
                        url:
                          type: string
                      required:
                      - commit
                      - url
                      type: object
                    mountPath:
                      type: string
                    oci:
                      description: OCIArtifact is the content of an image or artifact
                        in a registry.
                      properties:
                        reference:
                          description: Reference ends in a digest.
                          type: string
                      required:
                      - reference
                      type: object
                    path:
                      description: Path is the directory inside the artifact to mount.
                        The default is all of it.
                      type: string
                    s3:
                      description: S3Artifact is an archive in an S3-compatible store.
                      properties:
                        bucket:
                          type: string
                        endpoint:
                          type: string
                        key:
                          type: string
                        region:
                          type: string
                        sha256:
                          description: SHA256 is the object's checksum, in hexadecimal.
                          type: string
                      required:
                      - bucket
                      - endpoint
                      - key
                      - sha256
                      type: object
                    secretRef:
                      description: SecretRef names a basic-auth, Docker config or
                        AWS key Secret, which only the fetcher uses.
                      properties:
                        name:
                          type: string
                      required:
                      - name
                      type: object
                  required:
                  - mountPath
                  type: object
                maxItems: 64
                type: array
              containers:
                description: Containers share one sandbox and localhost. Any one's
                  exit ends the actor.
                items:
                  description: Container is one process tree and its root file system.
                  properties:
                    afterRestore:
                      description: AfterRestore is called once after each restore,
                        before Readyz.
                      properties:
                        exec:
                          description: ExecAction passes when the command exits 0.
                          properties:
                            command:
                              items:
                                type: string
                              minItems: 1
                              type: array
                          required:
                          - command
                          type: object
                        httpGet:
                          description: HTTPGetAction passes on a successful answer.
                          properties:
                            path:
                              type: string
                            port:
                              format: int32
                              maximum: 65535
                              minimum: 1
                              type: integer
                          required:
                          - port
                          type: object
                        tcpSocket:
                          description: TCPSocketAction passes once the port accepts
                            a connection.
                          properties:
                            port:
                              format: int32
                              maximum: 65535
                              minimum: 1
                              type: integer
                          required:
                          - port
                          type: object
                        timeoutSeconds:
                          description: TimeoutSeconds is how long the container has
                            to pass. The default is 30.
                          format: int32
                          minimum: 0
                          type: integer
                      type: object
                    args:
                      description: Args replaces the image's CMD.
                      items:
                        type: string
                      type: array
                    command:
                      description: Command replaces the image's ENTRYPOINT and drops
                        its CMD.
                      items:
                        type: string
                      type: array
                    env:
                      items:
                        description: EnvVar is an environment variable.
                        properties:
                          name:
                            type: string
                          value:
                            type: string
                        required:
                        - name
                        type: object
                      type: array
                    image:
                      description: Image is a registry reference, oci:DIR[:TAG], docker-archive:FILE
                        or dir:PATH.
                      type: string
                    name:
                      type: string
                    readyz:
                      description: Readyz must pass before the actor is ready. Without
                        it the container is ready once started.
                      properties:
                        exec:
                          description: ExecAction passes when the command exits 0.
                          properties:
                            command:
                              items:
                                type: string
                              minItems: 1
                              type: array
                          required:
                          - command
                          type: object
                        httpGet:
                          description: HTTPGetAction passes on a successful answer.
                          properties:
                            path:
                              type: string
                            port:
                              format: int32
                              maximum: 65535
                              minimum: 1
                              type: integer
                          required:
                          - port
                          type: object
                        tcpSocket:
                          description: TCPSocketAction passes once the port accepts
                            a connection.
                          properties:
                            port:
                              format: int32
                              maximum: 65535
                              minimum: 1
                              type: integer
                          required:
                          - port
                          type: object
                        timeoutSeconds:
                          description: TimeoutSeconds is how long the container has
                            to pass. The default is 30.
                          format: int32
                          minimum: 0
                          type: integer
                      type: object
                    resources:
                      description: Resources limits a container. It takes the amounts
                        directly, or under limits and requests as a pod does.
                      properties:
                        cpu:
                          anyOf:
                          - type: integer
                          - type: string
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        ephemeral-storage:
                          anyOf:
                          - type: integer
                          - type: string
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        limits:
                          description: ResourceAmounts holds one amount of each resource.
                            An absent one is the worker's default.
                          properties:
                            cpu:
                              anyOf:
                              - type: integer
                              - type: string
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            ephemeral-storage:
                              anyOf:
                              - type: integer
                              - type: string
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            memory:
                              anyOf:
                              - type: integer
                              - type: string
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                          type: object
                        memory:
                          anyOf:
                          - type: integer
                          - type: string
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        requests:
                          description: ResourceAmounts holds one amount of each resource.
                            An absent one is the worker's default.
                          properties:
                            cpu:
                              anyOf:
                              - type: integer
                              - type: string
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            ephemeral-storage:
                              anyOf:
                              - type: integer
                              - type: string
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            memory:
                              anyOf:
                              - type: integer
                              - type: string
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                          type: object
                      type: object
                    workingDir:
                      type: string
                  required:
                  - image
                  - name
                  type: object
                maxItems: 10
                minItems: 1
                type: array
              idleTimeout:
                description: IdleTimeout is that of the template when the revision
                  was made. It serves once the template is gone.
                type: string
              imagePullSecrets:
                description: ImagePullSecrets are those of the template when the revision
                  was made. They serve once the template is gone.
                items:
                  description: LocalRef names an object in the same namespace.
                  properties:
                    name:
                      type: string
                  required:
                  - name
                  type: object
                type: array
              inputs:
                description: Inputs is the hash of the runtime inputs as they were
                  written, before the images were pinned.
                type: string
              mcpServers:
                items:
                  description: MCPServer is a remote MCP server.
                  properties:
                    headersFrom:
                      description: HeadersFrom are injected under URL's path only.
                      items:
                        description: HeaderFrom sets a request header from a Secret.
                        properties:
                          name:
                            type: string
                          prefix:
                            description: Prefix is literal text before the value,
                              such as "Bearer ".
                            type: string
                          secretKeyRef:
                            description: SecretKeyRef names one value of a Secret
                              in the same namespace.
                            properties:
                              key:
                                type: string
                              name:
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        required:
                        - name
                        - secretKeyRef
                        type: object
                      type: array
                    name:
                      type: string
                    tokenPassthrough:
                      description: TokenPassthrough guarantees that the caller's own
                        token goes through untouched. It excludes HeadersFrom.
                      type: boolean
                    url:
                      type: string
                  required:
                  - name
                  - url
                  type: object
                maxItems: 64
                type: array
              model:
                description: Model has exactly one of BaseURL and GatewayRef.
                properties:
                  authentication:
                    description: Authentication is injected under BaseURL's path only.
                    properties:
                      basicUser:
                        description: BasicUser sends Basic credentials with the value
                          as the password. It excludes Prefix.
                        type: string
                      header:
                        description: Header may be left out with BasicUser, where
                          it is Authorization.
                        type: string
                      prefix:
                        description: Prefix is literal text before the value, such
                          as "Bearer ".
                        type: string
                      secretKeyRef:
                        description: SecretKeyRef names one value of a Secret in the
                          same namespace.
                        properties:
                          key:
                            type: string
                          name:
                            type: string
                        required:
                        - key
                        - name
                        type: object
                    required:
                    - secretKeyRef
                    type: object
                  baseURL:
                    type: string
                  gatewayRef:
                    description: LocalRef names an object in the same namespace.
                    properties:
                      name:
                        type: string
                    required:
                    - name
                    type: object
                  provider:
                    description: Provider limits the SDK variables that the workload
                      gets to one API's. By default it gets those of both.
                    enum:
                    - openai
                    - anthropic
                    type: string
                  route:
                    description: Route names a route of GatewayRef.
                    type: string
                type: object
              port:
                description: Port is where the router sends requests. The default
                  is the first readyz port.
                format: int32
                maximum: 65535
                minimum: 1
                type: integer
              sourceRef:
                description: SourceRef names a source in the same namespace.
                properties:
                  kind:
                    description: Kind names a type of resource, as the `kind` field
                      of a manifest does.
                    enum:
                    - SandboxTemplate
                    - Agent
                    type: string
                  name:
                    type: string
                required:
                - kind
                - name
                type: object
              sourceUID:
                description: SourceUID tells the source from a later one of the same
                  name.
                type: string
              workerPoolRef:
                description: WorkerPoolRef is that of the template when the revision
                  was made. It serves once the template is gone.
                properties:
                  name:
                    type: string
                required:
                - name
                type: object
            required:
            - containers
            - inputs
            - sourceRef
            - sourceUID
            type: object
            x-kubernetes-validations:
            - message: a revision is immutable
              rule: self == oldSelf
          status:
            description: RevisionStatus follows the golden build.
            properties:
              attemptedWith:
                description: AttemptedWith is what the latest build started with.
                properties:
                  policyVersion:
                    format: int64
                    type: integer
                  secrets:
                    description: Secrets are those for images and artifacts.
                    items:
                      description: ObservedSecret identifies the state of a Secret,
                        and tells nothing of its values. A missing Secret has only
                        a name.
                      properties:
                        name:
                          type: string
                        resourceVersion:
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                type: object
              attempts:
                description: Attempts counts the builds that were started.
                format: int32
                type: integer
              conditions:
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              grants:
                description: Grants takes over from the source's once that is deleted.
                  It has no rules, and versions the pinned Secrets.
                properties:
                  appliedVersion:
                    description: AppliedVersion is the version that every actor has
                      at least.
                    format: int64
                    type: integer
                  observedGeneration:
                    description: ObservedGeneration is the generation whose egressPolicyRefs
                      were resolved.
                    format: int64
                    type: integer
                  policies:
                    description: Policies are the policies that were read.
                    items:
                      description: ObservedPolicy identifies the state of a policy.
                        A missing policy has only a name.
                      properties:
                        generation:
                          format: int64
                          type: integer
                        name:
                          type: string
                        since:
                          description: Since is the first version of the grants that
                            reflects this state.
                          format: int64
                          type: integer
                        uid:
                          description: |-
                            UID is a type that holds unique ID values, including UUIDs.  Because we
                            don't ONLY use UUIDs, this is an alias to string.  Being a type captures
                            intent and helps make sure that UIDs and names do not get conflated.
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  rules:
                    description: Rules are the explicit grants.
                    items:
                      description: Grant is a destination and the policy that it came
                        from.
                      properties:
                        authentication:
                          description: Authentication needs an exact https origin.
                          properties:
                            basicUser:
                              description: BasicUser sends Basic credentials with
                                the value as the password. It excludes Prefix.
                              type: string
                            header:
                              description: Header may be left out with BasicUser,
                                where it is Authorization.
                              type: string
                            prefix:
                              description: Prefix is literal text before the value,
                                such as "Bearer ".
                              type: string
                            secretKeyRef:
                              description: SecretKeyRef names one value of a Secret
                                in the same namespace.
                              properties:
                                key:
                                  type: string
                                name:
                                  type: string
                              required:
                              - key
                              - name
                              type: object
                          required:
                          - secretKeyRef
                          type: object
                        expiresAt:
                          description: ExpiresAt ends the grant, open connections
                            included.
                          format: date-time
                          type: string
                        methods:
                          description: Methods limits the destination to these HTTP
                            methods.
                          items:
                            type: string
                          type: array
                        origin:
                          description: Origin is https://HOST[:PORT], http://HOST[:PORT],
                            tcp://HOST:PORT or "*". An HTTP(S) host may be *.SUFFIX
                            or *.
                          type: string
                        paths:
                          description: Paths limits the destination to these prefixes
                            of whole path segments.
                          items:
                            type: string
                          type: array
                        policy:
                          type: string
                      required:
                      - origin
                      - policy
                      type: object
                    type: array
                  secrets:
                    description: Secrets are the Secrets that explicit and pinned
                      credentials name.
                    items:
                      description: ObservedSecret identifies the state of a Secret,
                        and tells nothing of its values. A missing Secret has only
                        a name.
                      properties:
                        name:
                          type: string
                        resourceVersion:
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  version:
                    description: Version grows whenever Rules change or one of Secrets
                      does. It is the policy version of the actors.
                    format: int64
                    type: integer
                  withheld:
                    description: Withheld is set when some or all actors have pinned
                      access only.
                    properties:
                      message:
                        type: string
                      reason:
                        type: string
                    required:
                    - message
                    - reason
                    type: object
                type: object
              phase:
                description: RevisionPhase is how far the golden build has come.
                type: string
              sizeBytes:
                format: int64
                type: integer
              snapshot:
                description: Snapshot names the golden snapshot.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
