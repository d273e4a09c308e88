# The scheduler's account also needs `list` and `watch` on tariffs.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tariffs.example.com
spec:
  group: example.com
  scope: Cluster
  names: {kind: Tariff, plural: tariffs}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [price]
              properties:
                price: {type: integer, minimum: 0, maximum: 65535}
