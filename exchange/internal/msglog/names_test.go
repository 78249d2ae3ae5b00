package msglog

import (
	"fmt"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/names"
	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/testkit/script"
)

// namedSubscribersOf reads a list of names. The ID of the name "a" is 1, and so on.
func namedSubscribersOf(text string) (all []bsonproto.NamedSubscriber) {
	for _, name := range list(text) {
		all = append(all, bsonproto.NamedSubscriber{Name: name, ID: int64(name[0]-'a') + 1})
	}
	return all
}

// requestName takes a name, a step and a holder. An offset is committed with itself as the version.
func (w *world) requestName(c script.Command) {
	request := wire.NameRequest{ID: namedSubscribersOf(c.Words[0])[0].ID, Step: wire.NameStep(c.Words[1]), Holder: w.Int(c.Words[2])}
	if offset := w.Int(c.Options["offset"]); offset > 0 {
		request.Position = &bsonproto.NamedSubscriber{Sequence: offset, Starts: []bsonproto.End{{Epoch: 1, Offset: offset}}, Histories: []int64{0}}
	}
	reply, _, err := w.store.HandleName(w.Context(), request)
	if err != nil {
		w.Printf("failed: %v", err)
		return
	}
	w.Printf("held: %v, at %d", reply.Held, reply.Position.Offset(1))
}

func (w *world) printNames() {
	status := w.store.Status()
	for _, name := range status.Named {
		w.Printf("%s: lag %d, attached: %v, standbys: %d", name.Name, name.Lag, name.Attached, name.Standbys)
	}
	for _, position := range status.Positions {
		w.Printf("leaves name %d at %d", position.ID, position.Offset(1))
	}
}

func (w *world) describeNames(r record.Name) string {
	var state names.State
	w.Must(state.Apply(r.Update))
	if ids := state.IDs(); len(ids) > 0 {
		e := state.Entry(ids[0])
		return fmt.Sprintf("Name %d of holder %d at %d", ids[0], e.Holder, e.Position.Offset(1))
	}
	return "Name removed"
}
