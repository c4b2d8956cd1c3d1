package suite

import "testing"

func TestEveryWorkerOfASourcesPoolKeepsItsSpares(t *testing.T) {
	c := newCluster(t)
	general, other := c.addPool(ns, "general"), c.addPool(ns, "other")
	first, outsider := c.addWorker(general, "first", 0), c.addWorker(other, "outsider", 0)
	c.apply(template("app", "", "spares: 2", "workerPoolRef: {name: general}"))
	c.awaitSpares(first, app, 2)
	c.awaitSpares(c.addWorker(general, "late", 0), app, 2)
	c.Empty(outsider.Spares())
}
