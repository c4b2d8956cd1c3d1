package main

import (
	"os"
	"os/signal"
	"syscall"
)

// stopSignals are those that ask a command to stop. A hang-up is not one under nohup.
func stopSignals(more ...os.Signal) []os.Signal {
	if !signal.Ignored(syscall.SIGHUP) {
		more = append(more, syscall.SIGHUP)
	}
	return append(more, syscall.SIGINT, syscall.SIGTERM)
}
