package main

import (
	"runtime"
	"runtime/debug"
)

// heldBack is the heap at which the first collection is due with the GOGC that runsc sets.
const heldBack = 24 << 20

func init() { awaitCollection() }

// awaitCollection puts GOGC back to its default at the first collection that the heap's growth has caused. Go also collects every
// two minutes, which must not slow the restore into a sandbox that has waited for that long.
func awaitCollection() {
	runtime.AddCleanup(new([64]byte), func(struct{}) {
		var stats runtime.MemStats
		if runtime.ReadMemStats(&stats); stats.TotalAlloc < heldBack*3/4 {
			awaitCollection()
		} else {
			debug.SetGCPercent(100)
		}
	}, struct{}{})
}
