package service

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// strictJSON replaces Connect's codec of this name, which drops unknown fields. A misspelt dryRun or labelSelector must
// not be taken for a request without one.
type strictJSON string

func (c strictJSON) Name() string { return string(c) }

func (strictJSON) Marshal(message any) ([]byte, error) {
	return protojson.Marshal(message.(proto.Message))
}

func (strictJSON) Unmarshal(data []byte, message any) error {
	if err := protojson.Unmarshal(data, message.(proto.Message)); err != nil {
		return fmt.Errorf("%s: %w", proto.MessageName(message.(proto.Message)), err)
	}
	return nil
}
