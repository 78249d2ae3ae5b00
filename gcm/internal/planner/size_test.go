package planner

import (
	"fmt"
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
)

func TestAcceptedChangesKeepTheStateWithinAFrameOfTheFirstLevel(t *testing.T) {
	t.Parallel()
	w, value := newWorld(t), make([]byte, bsonproto.MaxValueSize)
	set := func(queue string, i int, value []byte) state.Change {
		return state.Change{EditValue: &state.EditValue{Queue: queue, Value: bsonproto.Value{Name: fmt.Sprint("v", i), Value: value}}}
	}
	refused := 0
	for i := range 65 {
		queue := fmt.Sprint("q", i)
		w.apply(state.Change{CreateQueue: &state.CreateQueue{Queue: queue, QueueID: queue, Host: "a", Storage: &bsonproto.Storage{Replicas: 1}}})
		for j := range bsonproto.MaxValues {
			if CheckSize(w.State, set(queue, j, value)) == nil {
				w.apply(set(queue, j, value))
			} else {
				refused++
			}
		}
	}
	if size := len(bsonproto.Marshal(w.State)); refused == 0 || size > w.State.Size() || size > 64<<20 {
		t.Errorf("%d values were refused, and the State has %d bytes, estimated as %d", refused, size, w.State.Size())
	}
	if err := CheckSize(w.State, set("q0", 0, nil)); err != nil {
		t.Errorf("a value cannot be made smaller: %v", err)
	}
}
