package meter_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice-dev/sluice/egress/model/internal/meter"
)

// guess is the estimate of the input in every case.
const guess = 999

func TestAWholeAnswerIsCountedAsItsProviderCounts(t *testing.T) {
	for _, c := range []struct {
		body                 string
		anthropic, estimated bool
		want                 meter.Usage
	}{
		{body: `{"usage":{"prompt_tokens":100,"completion_tokens":5.0,"prompt_tokens_details":{"cached_tokens":60}}}`,
			want: meter.Usage{Input: 40, Output: 5, CacheRead: 60}},
		{body: `{"usage":{"input_tokens":100,"input_tokens_details":{"cached_tokens":500},"output_tokens":-3,"prompt_tokens_details":null}}`,
			want: meter.Usage{CacheRead: 100}},
		{body: `{"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":40}}`, want: meter.Usage{Input: 10, Output: 30}},
		{body: `{"usage":{"total_tokens":8}}`, want: meter.Usage{Input: 8}},
		{body: `{"usage":{"input_tokens":100,"output_tokens":5,"cache_read_input_tokens":60,"cache_creation_input_tokens":7}}`,
			anthropic: true, want: meter.Usage{Input: 100, Output: 5, CacheRead: 60, CacheWrite: 7}},
		{body: `{"usage":{"input_tokens":1,"iterations":[{"type":"compaction","input_tokens":50,"output_tokens":9},{"type":"message","input_tokens":1}]}}`,
			anthropic: true, want: meter.Usage{Input: 51, Output: 9}},
		{body: `{"usage":{"input_tokens":1,"iterations":[{"type":"advisor_message","input_tokens":800,"output_tokens":70,"cache_read_input_tokens":5}]}}`,
			anthropic: true, want: meter.Usage{Input: 801, Output: 70, CacheRead: 5}},
		{body: `{"usage":{"input_tokens":7},"content":[{"input":{"usage":{"input_tokens":1}}}]}`, anthropic: true, want: meter.Usage{Input: 7}},
		{body: `{"choices":[{"message":{"role":"assistant","content":"nine more"}}],"usage":{"prompt_tokens":0}}`,
			estimated: true, want: meter.Usage{Input: guess, Output: 3}},
		{body: `<html>`, estimated: true, want: meter.Usage{Input: guess}},
	} {
		m := meter.Meter{Anthropic: c.anthropic}
		m.Body(strings.NewReader(c.body))
		got, estimated := m.Result(guess)
		assert.Equal(t, c.want, got, c.body)
		assert.Equal(t, c.estimated, estimated, c.body)
	}
}

func TestAStreamIsEstimatedUntilItsFinalCounts(t *testing.T) {
	type step struct {
		data      string
		event     meter.Event
		want      meter.Usage
		estimated bool
	}
	for name, steps := range map[string][]step{
		"chat": {
			{`{"choices":[{"delta":{"tool_calls":[{"function":{"arguments":"12345678"}}]}}]}`, meter.Content, meter.Usage{Input: guess, Output: 2}, true},
			{`{"choices":[{"delta":{}}],"usage":{"prompt_tokens":5,"completion_tokens":3}}`, meter.Content, meter.Usage{Input: 5, Output: 3}, true},
			{`{"choices":[{"finish_reason":"stop"}],"usage":{"prompt_tokens":5,"completion_tokens":4}}`, meter.Content, meter.Usage{Input: 5, Output: 4}, false},
		},
		"chat with no counts": {
			{`{"choices":[{"delta":{"content":"a"}}]}`, meter.Content, meter.Usage{Input: guess, Output: 1}, true},
			{`{"choices":[{"delta":{"content":"b"}}]}`, meter.Content, meter.Usage{Input: guess, Output: 2}, true},
			{`{"error":{"message":"x"},"usage":{}}`, meter.Content, meter.Usage{Input: guess, Output: 2}, true},
			{` [DONE]`, meter.Last, meter.Usage{Input: guess, Output: 2}, true},
		},
		"responses": {
			{`{"delta":"12345678","type":"response.output_text.delta"}`, meter.Content, meter.Usage{Input: guess, Output: 2}, true},
			{`{"type":"response.output_text.done","text":"12345678"}`, meter.Content, meter.Usage{Input: guess, Output: 2}, true},
			{`{"type":"response.incomplete","response":{"usage":{"input_tokens":3,"output_tokens":1}}}`, meter.Last, meter.Usage{Input: 3, Output: 1}, false},
		},
		"anthropic": {
			{`{"type":"message_start","message":{"usage":{"input_tokens":3,"output_tokens":1}}}`, meter.Content, meter.Usage{Input: 3, Output: 1}, true},
			{`{"type":"content_block_delta","delta":{"thinking":"12345678"}}`, meter.Content, meter.Usage{Input: 3, Output: 2}, true},
			{`{"type":"message_delta","usage":{"input_tokens":30,"output_tokens":9}}`, meter.Content, meter.Usage{Input: 30, Output: 9}, false},
			{`{"type":"message_stop"}`, meter.Last, meter.Usage{Input: 30, Output: 9}, false},
		},
	} {
		m := meter.Meter{Anthropic: name == "anthropic"}
		for _, want := range steps {
			got := step{data: want.data, event: m.Event([]byte(want.data))}
			got.want, got.estimated = m.Result(guess)
			assert.Equal(t, want, got, name)
		}
	}
}
