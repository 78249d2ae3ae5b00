package gcm

import (
	"errors"
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/storage/commitlog"
)

func TestAChangeFromANewerVersionIsNotSkipped(t *testing.T) {
	t.Parallel()
	type document = map[string]any
	newer := document{"splitqueue": document{"queue": "orders"}, "event": document{}}
	for _, data := range [][]byte{
		[]byte("no BSON"),
		bsonproto.Marshal(document{"change": document{"stopqueue": document{"queue": "orders", "gently": true}}}),
		bsonproto.Marshal(document{"change": newer}),
		bsonproto.Marshal(document{"change": document{"batch": []document{{"stopqueue": document{}}, newer}}}),
	} {
		if err := new(machine).Apply(commitlog.Entry{Data: data}); !errors.Is(err, errNewerChange) {
			t.Errorf("%q: got %v", data, err)
		}
	}
}
