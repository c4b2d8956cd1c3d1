package workerserver

import "github.com/sluice-dev/sluice/runtime/worker/workerv1"

// routerMethods reach into an actor, and change neither its life nor its policy.
var routerMethods = []string{
	workerv1.Worker_Connect_FullMethodName, workerv1.Worker_Exec_FullMethodName,
	workerv1.Worker_Logs_FullMethodName, workerv1.Worker_Egress_FullMethodName, workerv1.Worker_ListAuditLogs_FullMethodName,
	workerv1.Worker_DescribeArchive_FullMethodName,
}
