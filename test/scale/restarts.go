package main

import (
	"context"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

// rollingRestarts restarts three hosts in turn, so many times over, while workers do all the jobs that they
// can. A job has one attempt, so one that a restart takes from its worker dies.
func rollingRestarts(r *rig, rounds int) {
	const payload, slowEvery, slowJob = 100, 500, 300 * time.Millisecond
	r.needDisk(4e9)
	r.gcms = 3
	r.start(3, inTheClear)
	l := newJobLoad(r, 64*mebibyte, client.GroupConfig{MaxAttempts: 1})
	stopWorkers := l.startWorkers(func(job *client.Job) error {
		number := numberOf(job.Payload)
		l.noteRun(number)
		if number%slowEvery == 0 { // These are still running when the next leader takes over.
			time.Sleep(slowJob)
		}
		return nil
	})
	began := time.Now()
	stopPublishing := r.Background(func(ctx context.Context) {
		l.publishJobs(payload, func(int) bool { return ctx.Err() == nil })
	})
	leaders := 0
	for range rounds {
		for _, host := range r.hosts {
			next := l.startedJobs() + 2*mostUnstarted
			l.awaitCount("jobs flow", next, func() int { return min(l.startedJobs(), next) })
			if l.awaitVoters(jobQueue).Exchanges[0].Host == host.Name() {
				leaders++
			}
			host.Stop()
			l.expectNoneDead() // A late ack would revive a job that the restart has killed.
			host.Start()
		}
	}
	stopPublishing()
	r.report(
		figure{name: "restarts of the leader", value: float64(leaders)},
		figure{name: "jobs", value: float64(len(l.runs))},
		figure{name: "load", value: float64(len(l.runs)) / time.Since(began).Seconds(), unit: "jobs/s"})
	l.awaitCount("all jobs have started", len(l.runs), l.startedJobs)
	l.awaitGroup("no job is left", func(g bsonproto.GroupStats) bool { return g.Waiting+g.InFlight == 0 })
	stopWorkers()
	l.expectRuns(1)
	l.expectNoneDead()
}

func (l *jobLoad) expectNoneDead() {
	dead, err := l.client.DeadJobs(l.Context(), jobQueue, jobGroup)
	l.Must(err)
	if len(dead) > 0 {
		l.Errorf("%d jobs have died; job %d of %q", len(dead), numberOf(dead[0].Payload), dead[0].Error)
	}
}
