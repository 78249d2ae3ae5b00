package state

import (
	"fmt"
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

func TestAcceptedChangesKeepTheStateWithinAFrameOfTheFirstLevel(t *testing.T) {
	t.Parallel()
	s, value := new(cluster.State), make([]byte, bsonproto.MaxValueSize)
	apply := func(c Change) {
		next, err := Apply(s, c)
		if err != nil {
			t.Fatal(err)
		}
		s = next
	}
	apply(Change{RegisterHost: &RegisterHost{ID: "a", Name: "a", Boot: "1"}})
	set := func(queue string, i int, value []byte) Change {
		return Change{EditValue: &EditValue{Queue: queue, Value: bsonproto.Value{Name: fmt.Sprint("v", i), Value: value}}}
	}
	refused := 0
	for i := range 65 {
		queue := fmt.Sprint("q", i)
		apply(Change{CreateQueue: &CreateQueue{Queue: queue, QueueID: queue, Host: "a", Storage: &bsonproto.Storage{Replicas: 1}}})
		for j := range bsonproto.MaxValues {
			if CheckSize(s, set(queue, j, value)) == nil {
				apply(set(queue, j, value))
			} else {
				refused++
			}
		}
	}
	if size := len(bsonproto.Marshal(s)); refused == 0 || size > s.Size() || size > 64<<20 {
		t.Errorf("%d values were refused, and the State has %d bytes, estimated as %d", refused, size, s.Size())
	}
	if err := CheckSize(s, set("q0", 0, nil)); err != nil {
		t.Errorf("a value cannot be made smaller: %v", err)
	}
}
