package gateway_test

import (
	"errors"
	"io"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// simulateGroup runs test with the durable queue q, on the first host, and its group g.
func simulateGroup(t *testing.T, hosts int, config client.GroupConfig, test func(*testing.T, rig)) {
	t.Helper()
	simulate(t, hosts, func(t *testing.T, r rig) {
		r.durable("q")
		config.Name = "g"
		r.group(config)
		test(t, r)
	})
}

func (r rig) group(config client.GroupConfig) {
	r.t.Helper()
	config.Queue = "q"
	r.must(r.Client().CreateGroup(r.t.Context(), config))
}

// work returns a new socket that has sent WORK, for a queue without shared values.
func (r rig) work(args ...string) socket {
	r.t.Helper()
	d := r.dial(zmtp.Dealer)
	d.work(args...)
	return d
}

func (s socket) work(args ...string) {
	s.t.Helper()
	s.send(append([]string{"WORK"}, args...)...)
	s.expect("READY")
	s.expect("VALUES")
}

// job expects a job that rig.publish has sent, and returns its ID.
func (s socket) job(topic string, attempt int) string {
	s.t.Helper()
	return s.expect("JOB", "*", topic, topic, strconv.Itoa(attempt))[1]
}

func (s socket) expectEnd() {
	s.t.Helper()
	s.conn.SetReadDeadline(time.Now().Add(30 * time.Second))
	if got, err := s.conn.Receive(maxMessage); !errors.Is(err, io.EOF) {
		s.t.Fatalf("got %.200q, %v; want the end of the connection", got, err)
	}
}

// awaitJobs waits until the first group of q has so many jobs waiting and dead, and none in flight.
func (r rig) awaitJobs(waiting, dead int64) {
	r.t.Helper()
	time.Sleep(2 * time.Second) // The statistics may be a second old.
	testkit.Eventually(r.t, "the group has the expected jobs", func() bool {
		stats, err := r.Client().Stats(r.t.Context(), "q")
		return err == nil && len(stats.Groups) > 0 && stats.Groups[0].Waiting == waiting && stats.Groups[0].Dead == dead && stats.Groups[0].InFlight == 0
	})
}

func (r rig) expectDead(reason string) {
	r.t.Helper()
	var reasons []string
	for job, err := range r.Client().DeadJobsAfter(r.t.Context(), "q", "g", client.JobID{}, 0) {
		r.must(err)
		reasons = append(reasons, job.Error)
	}
	if len(reasons) != 1 || !strings.Contains(reasons[0], reason) {
		r.t.Fatalf("the dead jobs have the errors %q; want one with %q", reasons, reason)
	}
}

func TestAJobThatCrashesItsWorkersDies(t *testing.T) {
	simulateGroup(t, 1, client.GroupConfig{MaxAttempts: 3, MinBackoff: 5 * time.Second, MaxBackoff: 5 * time.Second}, func(_ *testing.T, r rig) {
		for attempt := 1; attempt <= 3; attempt++ {
			d := r.work("q/g")
			r.publish("q/good")
			good := d.job("q/good", 1)
			if attempt == 1 {
				r.publish("q/poison")
			}
			d.send("ACK", good) // Each crash follows an ack, as the close of a worker of one job does.
			d.job("q/poison", attempt)
			d.conn.Close()
		}
		r.awaitJobs(0, 1)
		r.expectDead("has left")
	})
}

func TestStopDoesNotWaitForAJobThatHasTimedOut(t *testing.T) {
	simulateGroup(t, 1, client.GroupConfig{AckTimeout: time.Second}, func(_ *testing.T, r rig) {
		r.publish("q/k")
		d := r.work("q/g")
		id := d.job("q/k", 1)
		d.send("STOP")
		d.expect("STOPPED")
		d.send("ACK", id)
		d.expect("ERROR", "*this connection has no job")
	})
}

func TestWorkCreatesNoGroupThatIsNotWanted(t *testing.T) {
	simulateSecured(t, func(t *testing.T, admin rig) {
		admin.durable("q")
		d := admin.as(admin.AddUser("ann", client.Rights{Subscribe: []string{"q"}})).dial(zmtp.Dealer)
		d.send("WORK", "q/g", "no-create")
		d.expect("ERROR", "*does not exist")
		d.work("q/g")
		admin.publish("q/k")
		d.job("q/k", 1)
		admin.must(admin.Client().RemoveGroup(t.Context(), "q", "g"))
		d.expect("ERROR", "*removed")
		d.send("WORK", "q/g")
		d.expect("ERROR", "*group create")
		admin.group(client.GroupConfig{Name: "g"})
		d.work("q/g", "1", "no-create")
	})
}

func TestAShutdownLetsRunningJobsFinish(t *testing.T) {
	simulateGroup(t, 2, client.GroupConfig{MaxAttempts: 1}, func(_ *testing.T, r rig) {
		r.publish("q/quick")
		quick := r.work("q/g")
		quickJob := quick.job("q/quick", 1)
		r.publish("q/last")
		last := r.work("q/g", "max-jobs=1")
		lastJob := last.job("q/last", 1)
		r.publish("q/stuck")
		stuck := r.work("q/g")
		stuck.job("q/stuck", 1)
		r.publish("q/waiting")

		stopped := make(chan struct{})
		go func() {
			defer close(stopped)
			r.node.Stop()
		}()
		defer func() { <-stopped }()
		time.Sleep(8 * time.Second)
		quick.send("PUB", "tag", "q/follow-up", "x")
		quick.expect("OK", "tag")
		quick.send("ACK", quickJob)
		quick.expectEnd() // An ERROR would end many a worker, which should reconnect instead.
		last.send("ACK", lastJob)
		last.expect("STOPPED")
		stuck.expectEnd()
		<-stopped
		r.awaitJobs(2, 1)
		r.expectDead("has shut down")
	})
}
