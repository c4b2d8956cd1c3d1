package service

import (
	"context"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-dev/sluice/operator/api/servicev1"
)

func (s *service) GetUsage(ctx context.Context, request *servicev1.GetUsageRequest) (*servicev1.GetUsageResponse, error) {
	report, err := s.Platform.Usage(ctx, request.GetNamespace())
	response := &servicev1.GetUsageResponse{}
	for _, e := range report.Entries {
		response.Entries = append(response.Entries, &servicev1.Usage{
			Namespace: e.Namespace, Gateway: e.Gateway, Route: e.Route, Kind: e.Kind, Name: e.Name, Uid: e.UID,
			Requests: e.Requests, EstimatedRequests: e.EstimatedRequests, FailedRequests: e.FailedRequests,
			InputTokens: e.Input, OutputTokens: e.Output, CacheReadTokens: e.CacheRead, CacheWriteTokens: e.CacheWrite,
			CostUsd: e.CostUSD.String(), LastCall: timestamppb.New(e.LastCall),
		})
	}
	return response, err
}
