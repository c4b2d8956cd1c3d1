// Package workerv1 is the worker's gRPC API, generated from worker.proto by `make generate`.
package workerv1
