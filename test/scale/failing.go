package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/testkit"
)

const (
	failingPayload, failingAttempts = 1000, 2
	// diskPerJob is what a replica may need for a job: its message, an error for each attempt, and bookkeeping.
	diskPerJob = 5000
	healthyKey = "healthy"
)

// outage is a group whose jobs all fail until the outage is over, except for the healthy ones.
type outage struct {
	*jobLoad
	over             atomic.Bool
	failed, finished atomic.Int64
	// healthyStarts gets the time at which each healthy job starts.
	healthyStarts chan time.Time
	// peakRSS is the highest of any roqd, in bytes.
	peakRSS uint64
}

// failingJobs lets size jobs die while a replica is rebuilt, has that replica lead, and then retries them all.
func failingJobs(r *rig, size int) {
	r.needDisk(3*diskPerJob*int64(size) + 2e9)
	r.start(3, inTheClear, func(o *settings.Options) { o.RebuildAfter = 2 * time.Second })
	group := client.GroupConfig{MaxAttempts: failingAttempts, MinBackoff: 50 * time.Millisecond, MaxBackoff: time.Second}
	o := &outage{jobLoad: newJobLoad(r, 3000*int64(size)+64*mebibyte, group), healthyStarts: make(chan time.Time, 1)}
	defer func() { // The peak often explains a failure.
		o.readPeaks()
		r.report(figure{name: "peak RSS", value: float64(o.peakRSS) / mebibyte, unit: "MiB", limit: 300})
	}()
	stopWorkers := o.startWorkers(o.handle)

	var rebuilt *testkit.Node
	dying := o.phase("until all are dead", func() {
		wait := r.Go(func() { o.publishJobs(failingPayload, func(published int) bool { return published < size }) })
		o.awaitCount("half of the jobs have started", size/2, func() int { return min(o.startedJobs(), size/2) })
		rebuilt = o.rebuildFollower()
		wait()
		o.awaitCount("all attempts have failed", size*failingAttempts, func() int { return int(o.failed.Load()) })
		o.awaitGroup("all jobs are dead", func(g bsonproto.GroupStats) bool { return g.Dead == int64(size) })
	})
	o.moveLeaderTo(rebuilt)
	o.expectDead(size)

	o.over.Store(true)
	retrying := o.phase("until all are retried", func() {
		count, err := r.client.RetryDead(r.Context(), jobQueue, jobGroup)
		if err != nil || count != size {
			r.Fatalf("the retry covered %d of %d jobs: %v", count, size, err)
		}
		o.awaitCount("all jobs have finished", size, func() int { return min(int(o.finished.Load()), size) })
	})
	o.awaitGroup("no job is left", func(g bsonproto.GroupStats) bool { return g.Waiting+g.InFlight+g.Dead == 0 })
	stopWorkers()
	o.expectRuns(failingAttempts + 1)
	perJob := (dying + retrying).Seconds() * 1e6 / float64(size)
	r.report(figure{name: "time for each job", value: perJob, unit: "µs", perUnit: true, mostGrowth: 1.2})
}

// errorOf has 1 KiB, and differs for each job and attempt.
func errorOf(number, attempt int) string {
	return strings.Repeat(fmt.Sprintf("attempt %d of job %012d; \n", attempt, number), 32)
}

func (o *outage) handle(job *client.Job) error {
	if string(job.Key) == healthyKey {
		select {
		case o.healthyStarts <- time.Now():
		default:
			o.Errorf("a healthy job was repeated")
		}
		return nil
	}
	number := numberOf(job.Payload)
	o.noteRun(number)
	if o.over.Load() {
		o.finished.Add(1)
		return nil
	}
	o.failed.Add(1)
	return errors.New(errorOf(number, job.Attempt))
}

// phase reports how long work takes, and the longest that a healthy job has waited meanwhile.
func (o *outage) phase(name string, work func()) time.Duration {
	var longest time.Duration
	pub := o.publisher(jobQueue)
	stop := o.Background(func(ctx context.Context) {
		clock.Every(ctx, 50*time.Millisecond, func() { longest = max(longest, o.timeHealthyJob(pub)) })
	})
	began := time.Now()
	work()
	took := time.Since(began)
	stop()
	o.Must(pub.Close())
	o.report(
		figure{name: name, value: took.Seconds(), unit: "s"},
		figure{name: "  longest wait of a healthy job", value: longest.Seconds(), unit: "s", limit: 1})
	return took
}

// timeHealthyJob returns the time from a job's publishing to its start.
func (o *outage) timeHealthyJob(pub *client.Publisher) time.Duration {
	published := time.Now()
	o.Must(pub.Publish(o.Context(), []byte(healthyKey), make([]byte, failingPayload)))
	select {
	case started := <-o.healthyStarts:
		return started.Sub(published)
	case <-time.After(timeout):
	case <-o.Context().Done():
	}
	o.Fatalf("a healthy job has not started")
	return 0
}

// rebuildFollower wipes a host that neither leads nor runs the GCM, and returns it once its new replica votes.
func (o *outage) rebuildFollower() *testkit.Node {
	host := o.hosts[1]
	if host.Name() == o.awaitVoters(jobQueue).Exchanges[0].Host {
		host = o.hosts[2]
	}
	o.readPeaks()
	began := time.Now()
	host.Kill()
	host.Wipe()
	host.Start()
	// Until the GCM notices, the replica that was wiped is still listed as voting.
	o.await("the wiped host has a replica again", func(context.Context) error {
		segments, err := filepath.Glob(filepath.Join(host.Options().DataDir, "queues", "*", "*", "*.seg"))
		if len(segments) == 0 {
			return errors.Join(err, errors.New("it has no log"))
		}
		return nil
	})
	o.awaitVoters(jobQueue)
	o.report(figure{name: "until a wiped replica votes", value: time.Since(began).Seconds(), unit: "s"})
	return host
}

// moveLeaderTo drains the other hosts until this one leads.
func (o *outage) moveLeaderTo(host *testkit.Node) {
	others := slices.DeleteFunc(slices.Clone(o.hosts), func(other *testkit.Node) bool { return other == host })
	for _, other := range others {
		o.Must(o.client.DrainHost(o.Context(), other.Name()))
	}
	o.await("the rebuilt replica leads", func(ctx context.Context) error {
		q, err := o.client.Queue(ctx, jobQueue)
		if err == nil && q.Exchanges[0].Host != host.Name() {
			return fmt.Errorf("%s is to lead", q.Exchanges[0].Host)
		}
		return cmp.Or(err, o.checkLeader(ctx, host))
	})
	for _, other := range others {
		o.Must(o.client.ResumeHost(o.Context(), other.Name()))
	}
}

// checkLeader fails unless a host answers for the group. The GCM only says who should lead, before the handover has begun.
func (o *outage) checkLeader(ctx context.Context, host *testkit.Node) error {
	var leader string
	config := o.cluster.ClientConfig()
	config.OnConnection = func(e client.ConnectionEvent) {
		if e.Connected && e.Exchange != 0 {
			leader = e.Host
		}
	}
	c, err := config.Connect(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	for _, err := range c.DeadJobsAfter(ctx, jobQueue, jobGroup, client.JobID{}, 1) {
		if err != nil {
			return err
		}
	}
	if leader != host.Name() {
		return fmt.Errorf("%s leads", leader)
	}
	return nil
}

// expectDead fails the run unless the dead jobs are just those that were published, each with its last error.
func (o *outage) expectDead(size int) {
	began, number := time.Now(), 0
	for job, err := range o.client.DeadJobsAfter(o.Context(), jobQueue, jobGroup, client.JobID{}, 0) {
		o.Must(err)
		if !bytes.Equal(job.Payload, numbered(number, failingPayload)) || job.Attempts != failingAttempts || job.Error != errorOf(number, failingAttempts) {
			o.Fatalf("dead job %d is %.16q, after %d attempts, with the error %.64q", number, job.Payload, job.Attempts, job.Error)
		}
		number++
	}
	if number != size {
		o.Fatalf("%d of %d dead jobs are listed", number, size)
	}
	o.report(figure{name: "to list the dead jobs", value: time.Since(began).Seconds(), unit: "s"})
}

func (o *outage) readPeaks() {
	for _, host := range o.hosts {
		o.peakRSS = max(o.peakRSS, host.Process().PeakRSS())
	}
}
