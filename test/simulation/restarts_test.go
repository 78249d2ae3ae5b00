package simulation

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/clock"
)

// A job has one attempt, so one that a restart takes from its worker dies. The links are slow, so that
// jobs and acks are on their way at every moment.
func TestRollingRestartsRepeatAndKillNoJob(t *testing.T) {
	simulateJobs(t, bsonproto.Storage{Replicas: 3}, client.GroupConfig{MaxAttempts: 1}, func(r *jobRig) {
		r.slowLinks(10 * time.Millisecond)
		for range 2 {
			r.work(func(number int) error {
				time.Sleep(time.Duration(number%7*(number%11)) * 5 * time.Millisecond)
				if number%50 == 0 { // These outlast a restart.
					time.Sleep(8 * time.Second)
				}
				return nil
			})
		}
		stop := r.publishSteadily(10 * time.Millisecond)
		for range sized(1, 20) {
			for _, n := range r.Hosts() {
				time.Sleep(time.Second)
				n.Stop()
				r.expectDead(0, 8) // A late ack would revive a job that the restart has killed.
				n.Start()
				r.awaitVoters()
			}
		}
		stop()
		r.awaitGroup(0, 0)
		r.expectDone(0)
	})
}

// publishSteadily publishes a job at each interval. When stop returns, all are confirmed.
func (r *jobRig) publishSteadily(interval time.Duration) (stop func()) {
	pub, err := r.client.Publisher(r.t.Context(), queueName)
	r.must(err)
	ctx, cancel := context.WithCancel(r.t.Context())
	var publisher sync.WaitGroup
	publisher.Go(func() {
		clock.Every(ctx, interval, func() {
			err = errors.Join(err, pub.Publish(r.t.Context(), []byte("job"), numbered(r.published, 8)))
			r.published++
		})
	})
	r.t.Cleanup(publisher.Wait)
	return func() {
		cancel()
		publisher.Wait()
		r.must(errors.Join(err, pub.Close()))
	}
}
