// Package workerserver starts a worker in this process and serves its API: on a socket for one machine, and over
// mutual TLS for a pool or a node.
package workerserver
