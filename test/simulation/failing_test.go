package simulation

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

// At full size, the errors together are larger than any frame or Raft entry may be.
func TestManyDeadJobsAreRebuiltAndRetried(t *testing.T) {
	count := sized(500, 90_000)
	simulateJobs(t, bsonproto.Storage{Replicas: 3}, client.GroupConfig{MaxAttempts: 1}, func(r *jobRig) {
		r.publish(count, 8)
		stop := r.work(failBelow(count))
		r.awaitGroup(0, count)
		stop()
		for _, n := range r.Hosts() { // In the end, every replica is one that was rebuilt.
			n.Kill()
			n.Wipe()
			n.Start()
			time.Sleep(5 * time.Second) // Until the GCM notices, the wiped replica is listed as voting.
			r.awaitVoters()
		}
		r.expectDead(count, 8)

		r.retryDead(count)
		r.publish(1, 8)
		r.work(succeed)
		r.awaitGroup(0, 0)
		r.restartAll()
		r.awaitGroup(0, 0)
		r.expectDone(0)
	})
}

func TestJobsThatDieInAnOutageHoldUpNoOthers(t *testing.T) {
	count := sized(1000, 100_000)
	dying := count * 9 / 10
	group := client.GroupConfig{MaxAttempts: 2, MinBackoff: 10 * time.Millisecond, MaxBackoff: time.Second}
	simulateJobs(t, bsonproto.Storage{Replicas: 1}, group, func(r *jobRig) {
		r.publish(count, 1000)
		r.work(failBelow(dying))
		r.awaitGroup(0, dying)
		r.expectDone(dying)
		r.expectDead(dying, 1000)
	})
}

func TestJobsThatWaitForARetryHoldUpNoOthers(t *testing.T) {
	waiting := sized(1000, 70_000)
	simulateJobs(t, bsonproto.Storage{Replicas: 1}, client.GroupConfig{}, func(r *jobRig) {
		const delay = 2 * time.Minute
		var recovered atomic.Bool
		r.publish(waiting+100, 8)
		r.work(func(number int) error {
			if number < waiting && !recovered.Load() {
				return client.RetryAfter(delay, nil)
			}
			return nil
		})
		r.awaitGroup(waiting, 0)
		recovered.Store(true)
		r.restartAll()
		r.awaitGroup(waiting, 0)
		r.expectDone(waiting)
		time.Sleep(delay)
		r.awaitGroup(0, 0)
		r.expectDone(0)
	})
}

// The errors of all attempts have more bytes than the queue may keep.
func TestErrorsPushNoMessageOutOfRetention(t *testing.T) {
	count, maxBytes := sized(300, 5000), sized(1, 16)*mebibyte
	simulateJobs(t, bsonproto.Storage{Replicas: 1, MaxBytes: int64(maxBytes)}, client.GroupConfig{MaxAttempts: 5}, func(r *jobRig) {
		r.publish(count, 8)
		r.work(failBelow(count))
		r.awaitGroup(0, count)
		r.publish(1, 8)
		r.restartAll()
		r.awaitGroup(0, count)
		if oldest := r.oldestStored(); oldest != 0 {
			r.t.Errorf("retention has deleted %d of %d messages", oldest, r.published)
		}
		r.expectDead(count, 8)
	})
}

func TestLargeDeadJobsDoNotHoldTheLog(t *testing.T) {
	const size, maxBytes = 9 * mebibyte, 20 * mebibyte
	simulateJobs(t, bsonproto.Storage{Replicas: 1, MaxBytes: maxBytes}, client.GroupConfig{MaxAttempts: 1}, func(r *jobRig) {
		r.publish(2, size)
		stop := r.work(failBelow(2))
		r.awaitGroup(0, 2)
		time.Sleep(time.Millisecond) // The figures show a death before the log has recorded it.
		for range sized(3, 12) {
			r.publish(8, mebibyte)
			r.awaitGroup(0, 2)
		}
		if oldest := r.oldestStored(); oldest <= 2 {
			r.t.Errorf("the log still begins with message %d", oldest)
		}
		if used := r.Node(0).Machine().Disk().Used(); used > 4*maxBytes {
			r.t.Errorf("the disk holds %d MiB", used/mebibyte)
		}
		stop()
		r.restartAll()
		r.expectDead(2, size)
		r.retryDead(2)
		r.work(succeed)
		r.awaitGroup(0, 0)
		r.expectDone(0)
	})
}

// Retention deletes messages all the time here, and must not write the dead job again each time.
func TestALargeDeadJobMakesNoOtherMessageCostly(t *testing.T) {
	size := sized(4, 16) * mebibyte
	simulateJobs(t, bsonproto.Storage{Replicas: 1, MaxAgeMillis: 1000}, client.GroupConfig{MaxAttempts: 1}, func(r *jobRig) {
		r.publish(1, size)
		r.work(failBelow(1))
		r.awaitGroup(0, 1)
		disk := r.Node(0).Machine().Disk()
		before := disk.Written()
		for range 100 {
			r.publish(1, 8)
			time.Sleep(200 * time.Millisecond)
		}
		if written := disk.Written() - before; written > int64(size+mebibyte) {
			r.t.Errorf("100 tiny messages have written %d MiB", written/mebibyte)
		}
		if oldest := r.oldestStored(); oldest < 50 {
			r.t.Errorf("the log still begins with message %d", oldest)
		}
		r.expectDead(1, size)
	})
}
