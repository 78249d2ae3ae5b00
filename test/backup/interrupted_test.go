package backup

import (
	"bytes"
	"context"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/testkit/faultfs"
)

func TestACancelledImportLeavesNothing(t *testing.T) {
	simulate(t, testkit.Options{}, func(r rig) {
		r.furnish(1)
		file := r.export(queue)
		for stopAt := 1; ; stopAt++ {
			ctx, cancel := context.WithCancel(r.ctx)
			steps := 0
			_, err := r.ImportQueue(ctx, client.ImportConfig{Queue: "copy", OnProgress: func(client.TransferProgress) {
				steps++
				if steps == stopAt {
					cancel()
				}
			}}, bytes.NewReader(file))
			cancel()
			if steps < stopAt {
				r.must(err)
				break
			}
			r.expectError(err, "canceled")
			r.expectNothingImported("copy")
		}
		r.expectFurnished("copy")
	})
}

// The host, which also runs the GCM, loses power at each of its disk's calls in turn. The import replaces an empty queue.
func TestAnImportCanBeRepeatedAfterAPowerLoss(t *testing.T) {
	stride := int64(23)
	if isLong() {
		stride = 1
	}
	simulate(t, testkit.Options{}, func(r rig) {
		r.create(queue, client.Storage{})
		r.publish(queue, "a", 5, 10)
		r.must(r.AddExchange(r.ctx, queue, ""))
		file, stored, host := r.export(queue), r.replay(queue), r.cluster.Node(0)
		r.must(r.RemoveQueue(r.ctx, queue))
		for strikeAt := stride; ; strikeAt += stride {
			r.create(queue, client.Storage{})
			var calls atomic.Int64
			host.Machine().Disk().SetHook(func(op faultfs.Op, _ string) error {
				changes := op != faultfs.Read && op != faultfs.List && op != faultfs.Size && op != faultfs.Close && op != faultfs.Open
				if changes && calls.Add(1) == strikeAt {
					host.Machine().CutPower(rand.New(rand.NewPCG(1, uint64(strikeAt))))
				}
				return nil
			})
			err := r.tryImport(queue, file)
			time.Sleep(time.Second)
			if calls.Add(strikeAt) < 2*strikeAt { // The import needs fewer calls.
				r.must(err)
				r.Logf("the last power loss was at call %d", strikeAt-stride)
				break
			}
			host.Kill()
			host.Start()
			r.must(r.tryImport(queue, file))
			r.expectSame("the replay", r.replay(queue), stored)
			r.must(r.RemoveQueue(r.ctx, queue))
		}
		time.Sleep(12 * time.Minute)
		if staged := r.staged(); len(staged) > 0 {
			r.Errorf("the imports have left %v", staged)
		}
	})
}
