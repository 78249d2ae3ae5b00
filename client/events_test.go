package client

import (
	"slices"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
)

func TestEventHistoryDropsOnlyRepeats(t *testing.T) {
	t.Parallel()
	var history eventHistory
	for i, step := range []struct {
		continued bool
		got, want []int64 // the events' times
	}{
		{false, []int64{5, 6}, []int64{5, 6}},
		{true, []int64{6, 7}, []int64{6, 7}},           // the same thing can happen twice
		{false, []int64{5, 6, 6, 6, 8}, []int64{6, 8}}, // a GCM that restarted, and forgot one
		{false, nil, nil},
		{false, []int64{8, 1}, []int64{1}}, // its clock went back
	} {
		reply := bsonproto.EventsReply{Continued: step.continued}
		for _, second := range step.got {
			reply.Events = append(reply.Events, Event{Time: time.Unix(second, 0), Kind: EventMove})
		}
		var fresh []int64
		for _, event := range history.advance(reply) {
			fresh = append(fresh, event.Time.Unix())
		}
		if !slices.Equal(fresh, step.want) {
			t.Errorf("reply %d: got %v, want %v", i, fresh, step.want)
		}
	}
}
