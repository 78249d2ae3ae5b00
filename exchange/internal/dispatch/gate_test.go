package dispatch

import (
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/msglog"
	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// running is a group that is not paused.
var running bsonproto.Group

// keyAt returns a key with this point.
func keyAt(point int64) keyspace.Hash { return keyspace.Hash(point << 32) }

// fenceOn makes the points from one to below another wait, after the offset at, for an offset of an epoch.
func fenceOn(at, epoch, offset, from, to int64) msglog.KeyFence {
	return msglog.KeyFence{At: at, Former: record.FormerHome{Epoch: epoch, Offset: offset, Keys: bsonproto.KeyRange{From: from, To: to}}}
}

func expectRun(t *testing.T, g *gate, point, offset int64, want bool) {
	t.Helper()
	if got := g.mayRun(keyAt(point), offset); got != want {
		t.Errorf("the job %d of the key %d may run: %v, want %v", offset, point, got, want)
	}
}

func TestAGateHoldsOnlyMovedKeysAfterTheirFence(t *testing.T) {
	t.Parallel()
	g := new(gate)
	g.configure([]msglog.KeyFence{fenceOn(10, 1, 100, 50, 60)}, running)
	expectRun(t, g, 55, 11, false)
	expectRun(t, g, 55, 10, true)
	expectRun(t, g, 60, 11, true)

	q := g.questions()[0]
	g.learn(q, Progress{Scanned: 99})
	expectRun(t, g, 55, 11, false)
	g.learn(q, Progress{Scanned: 100, Heads: []wire.Head{{Key: keyAt(51), Offset: 100}}})
	expectRun(t, g, 55, 11, true)
	expectRun(t, g, 51, 11, false)
	g.learn(q, Progress{Scanned: 100})
	expectRun(t, g, 51, 11, true)
	if open := g.questions(); len(open) > 0 {
		t.Errorf("it still asks %+v", *open[0])
	}
}

func TestAJobWaitsOnlyForWhatPrecedesItsOwnFence(t *testing.T) {
	t.Parallel()
	g := new(gate)
	g.configure([]msglog.KeyFence{fenceOn(10, 1, 100, 0, 60), fenceOn(20, 1, 200, 0, 60)}, running)
	// The job 150 there waits for the job 15 here.
	g.learn(g.questions()[0], Progress{Scanned: 200, Heads: []wire.Head{{Key: keyAt(5), Offset: 150}}})
	expectRun(t, g, 5, 15, true)
	expectRun(t, g, 5, 21, false)
	expectRun(t, g, 6, 21, true)
}

func TestAnAnswerCountsOnlyForTheKeysThatWereAskedAbout(t *testing.T) {
	t.Parallel()
	g, first := new(gate), fenceOn(0, 1, 100, 50, 60)
	g.configure([]msglog.KeyFence{first}, running)
	old := g.questions()[0]
	g.learn(old, Progress{Scanned: 100, Heads: []wire.Head{{Key: keyAt(51), Offset: 7}}})
	g.configure([]msglog.KeyFence{first}, running)
	if g.questions()[0] != old {
		t.Error("the same fences have led to another question")
	}
	g.configure([]msglog.KeyFence{first, fenceOn(10, 1, 80, 60, 70)}, running)
	g.learn(old, Progress{Scanned: 100})
	expectRun(t, g, 65, 11, false)
	expectRun(t, g, 51, 11, false)
	expectRun(t, g, 52, 11, true)
}

func TestAGateForgetsAtAPauseAndWaitsForNoEndedHome(t *testing.T) {
	t.Parallel()
	g, fences := new(gate), []msglog.KeyFence{fenceOn(0, 1, 100, 0, 60), fenceOn(0, 2, 100, 60, 70)}
	g.configure(fences, running)
	old := g.questions()
	g.learn(old[0], Progress{Scanned: 100})
	g.configure(fences, running)
	expectRun(t, g, 5, 1, true)

	g.configure(fences, bsonproto.Group{Paused: true})
	g.configure(fences, running)
	g.learn(old[1], Progress{Scanned: 100})
	expectRun(t, g, 5, 1, false)
	expectRun(t, g, 65, 1, false)
	g.configure(fences[:1], running)
	expectRun(t, g, 65, 1, true)
}
