package gateway_test

import (
	"errors"
	"io"
	"slices"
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

func TestWorkersOfOneJobCostNoAttempts(t *testing.T) {
	simulateGroup(t, 1, client.GroupConfig{MaxAttempts: 1}, func(t *testing.T, r rig) {
		const jobs = 30
		var topics, done []string
		for n := range jobs {
			topics = append(topics, "q/"+strconv.Itoa(100+n))
		}
		r.publish(topics...)
		for n := range jobs {
			style, args := []string{"close", "STOP", "max-jobs"}[n%3], []string{"q/g"}
			if style == "max-jobs" {
				args = append(args, "8", "max-jobs=1")
			}
			d := r.work(args...)
			job := d.expect("JOB", "*", "*", "*", "1")
			done = append(done, job[2])
			if style == "STOP" {
				d.send("STOP")
			}
			d.send("ACK", job[1])
			if style == "close" {
				time.Sleep(100 * time.Millisecond) // The gateway has the next job by then.
			} else {
				d.expect("STOPPED")
			}
			d.conn.Close()
		}
		slices.Sort(done)
		if !slices.Equal(done, topics) {
			t.Errorf("the workers got %q; want each job once", done)
		}
		r.awaitJobs(0, 0)
	})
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

func TestStopWaitsForAnswersAndAllowsAnotherWork(t *testing.T) {
	simulateGroup(t, 1, client.GroupConfig{MaxAttempts: 1}, func(_ *testing.T, r rig) {
		d := r.work("q/g", "3")
		r.publish("q/a")
		a := d.job("q/a", 1)
		r.publish("q/b")
		b := d.job("q/b", 1)
		d.send("STOP")
		d.send("WORK", "q/g")
		d.expect("ERROR", "*wait for STOPPED")
		r.publish("q/c")
		d.send("ACK", a)
		time.Sleep(10 * time.Second)
		d.send("PING")
		d.expect("ERROR", "*unknown verb") // Neither a job nor STOPPED has come.
		d.send("RELEASE", b)
		d.expect("STOPPED")
		r.awaitJobs(2, 0)

		d.work("q/g", "max-jobs=2")
		for range 2 {
			d.send("ACK", d.expect("JOB", "*", "*", "*", "1")[1])
		}
		d.expect("STOPPED")
		r.awaitJobs(0, 0)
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

func TestStopSaysThatAnswersAreNotStored(t *testing.T) {
	simulateGroup(t, 2, client.GroupConfig{}, func(_ *testing.T, r rig) {
		r.publish("q/k")
		d := r.work("q/g")
		id := d.job("q/k", 1)
		r.Node(0).Freeze()
		defer r.Node(0).Thaw()
		d.send("STOP")
		d.send("ACK", id)
		d.expect("ERROR", "*"+client.ErrAcksLost.Error())
	})
}

func TestAReleasedJobKeepsItsAttemptAndARejectedOneIsDead(t *testing.T) {
	simulateGroup(t, 1, client.GroupConfig{}, func(_ *testing.T, r rig) {
		r.publish("q/k")
		d := r.work("q/g", "max-jobs=1")
		d.send("RELEASE", d.job("q/k", 1))
		d.send("REJECT", d.job("q/k", 1), "no such customer")
		d.expect("STOPPED")
		r.expectDead("no such customer")
	})
}

func TestAJobThatIsNeverWrittenKeepsItsAttempt(t *testing.T) {
	simulateGroup(t, 1, client.GroupConfig{MaxAttempts: 1, AckTimeout: time.Second}, func(_ *testing.T, r rig) {
		stalled := r.work("q/g", "2")
		req := r.dial(zmtp.Req)
		req.send("", "q/large", strings.Repeat("x", maxMessage))
		req.expect("", "0")
		time.Sleep(100 * time.Millisecond) // That job fills the socket's buffers.
		r.publish("q/k")
		time.Sleep(10 * time.Second)
		r.work("q/g").job("q/k", 1)
		stalled.expect("JOB", "*", "q/large", "*", "1")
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

func TestARunningJobFollowsAChangedAckTimeout(t *testing.T) {
	simulateGroup(t, 1, client.GroupConfig{AckTimeout: 5 * time.Second}, func(t *testing.T, r rig) {
		r.publish("q/k")
		d := r.work("q/g", "2")
		first := d.job("q/k", 1)
		r.must(r.Client().SetGroup(t.Context(), "q", "g", client.GroupChange{AckTimeout: new(time.Hour)}))
		time.Sleep(20 * time.Second)
		d.send("EXTEND", first)
		d.send("PING")
		d.expect("ERROR", "*unknown verb") // The job has not timed out.
		r.must(r.Client().SetGroup(t.Context(), "q", "g", client.GroupChange{AckTimeout: new(time.Second)}))
		d.job("q/k", 2)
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
		stuckJob := stuck.job("q/stuck", 1)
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
		r.node.Start()
		again := r.dial(zmtp.Dealer)
		again.send("REJECT", stuckJob, "finished late")
		r.awaitJobs(2, 1)
		r.expectDead("finished late")
	})
}

func TestJobsAndCallsOutlastAPlannedChangeOfLeader(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r rig) {
		r.must(r.Client().CreateQueue(t.Context(), client.QueueConfig{Name: "q", Host: r.Node(0).Name(), Storage: &client.Storage{Replicas: 3}}))
		r.group(client.GroupConfig{Name: "g", MaxAttempts: 1, AckTimeout: time.Hour})
		w, caller := r.work("q/g", "2"), r.dial(zmtp.Dealer)
		caller.send("CALL", "tag", "q/slow", "x", "timeout=600000")
		slow := w.expect("JOB", "*", "q/slow", "x", "1")[1]
		for host := range 2 {
			topic := "q/" + strconv.Itoa(host)
			r.publish(topic)
			w.send("ACK", w.job(topic, 1))
			r.Node(host).Stop()
			r.Node(host).Start()
			time.Sleep(10 * time.Second)
		}
		w.send("STOP")
		w.send("ACK", slow, "done")
		w.expect("STOPPED")
		caller.expect("RESULT", "tag", "done")
		r.awaitJobs(0, 0)
	})
}
