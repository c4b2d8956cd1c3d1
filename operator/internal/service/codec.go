package service

import (
	"encoding/json"
	"fmt"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
)

// codec replaces Connect's of the same name, which drops the unknown fields of JSON. A misspelt dryRun or labelSelector
// must not be taken for a request without one.
type codec struct {
	name      string
	marshal   func(proto.Message) ([]byte, error)
	unmarshal func([]byte, proto.Message) error
	// objects counts those of an ApplyRequest without decoding them. An empty one takes two bytes to send and 72 to hold.
	objects func([]byte) (int, error)
}

func (c codec) Name() string { return c.name }

func (c codec) Marshal(message any) ([]byte, error) { return c.marshal(message.(proto.Message)) }

func (c codec) Unmarshal(data []byte, message any) error {
	if _, ok := message.(*servicev1.ApplyRequest); ok {
		if n, err := c.objects(data); err != nil {
			return err
		} else if n > v1alpha1.MaxAppliedObjects {
			return fmt.Errorf("the request has %d objects, and the most is %d: apply them in parts", n, v1alpha1.MaxAppliedObjects)
		}
	}
	return c.unmarshal(data, message.(proto.Message))
}

var protoCodec = codec{"proto", proto.Marshal, proto.Unmarshal, func(data []byte) (n int, _ error) {
	for len(data) > 0 {
		number, _, size := protowire.ConsumeField(data)
		if size < 0 {
			return 0, protowire.ParseError(size)
		}
		if data = data[size:]; number == 1 {
			n++
		}
	}
	return n, nil
}}

func jsonCodec(name string) codec {
	return codec{name, protojson.Marshal, protojson.Unmarshal, func(data []byte) (int, error) {
		var request struct{ Objects listLength }
		err := json.Unmarshal(data, &request)
		return int(request.Objects), err
	}}
}

// listLength adds up, so that a repeated field cannot hide an earlier list.
type listLength int

func (n *listLength) UnmarshalJSON(data []byte) error {
	var list []struct{}
	err := json.Unmarshal(data, &list)
	*n += listLength(len(list))
	return err
}
