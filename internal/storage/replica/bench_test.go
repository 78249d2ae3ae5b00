package replica

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"testing"

	"github.com/roq-go/roq/internal/storage/commitlog"
)

// counter is a Machine that tells of its leaderships, and of the entry that a benchmark waits for.
type counter struct {
	leaderships chan Leadership
	last        int64
	done        chan struct{}
}

func (c counter) Apply(e commitlog.Entry) error {
	if e.Offset == c.last {
		close(c.done)
	}
	return nil
}
func (counter) Checkpoint() []byte   { return nil }
func (counter) Restore([]byte) error { return nil }
func (c counter) Lead(leadership Leadership) {
	select {
	case c.leaderships <- leadership:
	default:
	}
}

// BenchmarkPropose commits 128 KiB batches, with all replicas in one process and on one disk.
func BenchmarkPropose(b *testing.B) {
	for _, ids := range [][]uint64{{1}, {1, 2, 3}} {
		b.Run(fmt.Sprint("replicas=", len(ids)), func(b *testing.B) {
			var transport *Transport
			transport = NewTransport("self", func(_ string, body []byte) bool { return transport.Receive(body) == nil }, slog.Default())
			defer transport.Close()
			var runs sync.WaitGroup
			defer runs.Wait()
			ctx, cancel := context.WithCancel(b.Context())
			defer cancel()
			check := func(err error) {
				if err != nil {
					b.Error(err)
				}
			}

			var first *Replica
			var machine counter
			for i := range ids { // the first founder opens last, and so wins
				machine = counter{make(chan Leadership, 1), int64(b.N), make(chan struct{})}
				g, err := Open(Config{Member: ids[len(ids)-1-i], Dir: b.TempDir() + "/log", Create: true, Founders: members(ids...), StateMachine: machine, Transport: transport})
				if err != nil {
					b.Fatal(err)
				}
				runs.Go(func() { check(g.Run(ctx)) })
				first = g
			}
			leadership, batch := <-machine.leaderships, make([]byte, 128<<10)
			b.SetBytes(int64(len(batch)))
			b.ReportAllocs()
			b.ResetTimer()
			for i := 0; i < b.N && !b.Failed(); i++ {
				check(first.AwaitCapacity(ctx, leadership))
				check(first.Propose(leadership, Proposal{Count: 1, Data: batch}))
			}
			select {
			case <-machine.done:
			case <-machine.leaderships:
				b.Error("the leadership ended")
			}
			b.StopTimer()
		})
	}
}

func (counter) Handover()           {}
func (counter) FirstNeeded() uint64 { return 0 }
