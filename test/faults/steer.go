package faults

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/clock"
)

// lateEffect bounds how long after its failure a call may still take effect. No fault holds it up for longer.
const lateEffect = 15 * time.Second

// steerer is an operator, who steers the two groups while the faults go on.
type steerer struct {
	*load
	random *rand.Rand
	// steps are those that remain of this round.
	steps []func(context.Context)
	// bookmark is where the auditors are rewound to next, and bookmarked the last of their messages before it.
	bookmark   client.Position
	bookmarked int
	// settled is the number up to which the auditors' jobs have all ended, or may have been dropped.
	settled int
	// stop returns when no step is in progress, and no group is paused.
	stop func()
}

func (l *load) newSteerer() *steerer {
	return &steerer{load: l, random: rand.New(rand.NewPCG(l.Seed, steererStream))}
}

func (s *steerer) start() {
	s.stop = s.scope.Background(func(running context.Context) {
		for clock.Sleep(running, time.Duration(s.random.Int64N(int64(1500*time.Millisecond)))) == nil {
			ctx, cancel := context.WithTimeout(s.scope.Context(), 10*time.Second)
			s.nextStep()(ctx)
			cancel()
		}
	})
}

// nextStep goes through the steps in shuffled rounds, so that even a short run has them all.
func (s *steerer) nextStep() func(context.Context) {
	if len(s.steps) == 0 {
		s.steps = []func(context.Context){
			s.pausePackers, s.setPackers, s.retryChosen, s.purgeChosen, s.retryOrPurgeAll,
			s.rewindAuditors, s.rewindAuditors, s.purgeAuditors,
		}
		s.random.Shuffle(len(s.steps), func(a, b int) { s.steps[a], s.steps[b] = s.steps[b], s.steps[a] })
	}
	step := s.steps[0]
	s.steps = s.steps[1:]
	return step
}

// call makes a call, and adds it to the group's log. Its record is passed to do, which may add to it.
func (s *steerer) call(w *workers, c steeringCall, do func(*steeringCall) error) {
	c.Began = s.now()
	err := do(&c)
	c.Ended = s.now()
	if err != nil {
		s.Logf("  %s of the %s: %v", c.Action, w.group, err) // A fault may be the cause.
		c.Ended, c.Error = c.Ended+lateEffect, err.Error()
	}
	w.update(func(log *groupLog) { log.Calls = append(log.Calls, c) })
}

func (s *steerer) pausePackers(ctx context.Context) {
	s.whilePaused(ctx, s.packers, time.Second, func() {})
}

// whilePaused pauses a group, calls do after hold, and resumes the group however many tries that takes.
func (s *steerer) whilePaused(ctx context.Context, w *workers, hold time.Duration, do func()) {
	err := s.client.PauseGroup(ctx, queueName, w.group)
	began := s.now()
	s.sleep(hold)
	do()
	if err == nil { // A pause that has failed promises nothing.
		w.update(func(log *groupLog) { log.Pauses = append(log.Pauses, span{began, s.now()}) })
	}
	s.await("the group is resumed", func(ctx context.Context) error { return s.client.ResumeGroup(ctx, queueName, w.group) })
}

func (s *steerer) setPackers(ctx context.Context) {
	attempts := fewestAttempts + s.random.IntN(mostAttempts-fewestAttempts+1)
	backoff := time.Duration(100+s.random.IntN(400)) * time.Millisecond
	s.call(s.packers, steeringCall{Action: set}, func(*steeringCall) error {
		return s.client.SetGroup(ctx, queueName, packersName, client.GroupChange{MaxAttempts: &attempts, MinBackoff: &backoff})
	})
}

func (s *steerer) retryChosen(ctx context.Context) {
	s.onChosen(ctx, retryChosen, s.client.RetryDeadJobs)
}
func (s *steerer) purgeChosen(ctx context.Context) {
	s.onChosen(ctx, purgeChosen, s.client.PurgeDeadJobs)
}

// onChosen acts on about a third of the dead jobs.
func (s *steerer) onChosen(ctx context.Context, a action, act func(context.Context, string, string, []client.JobID) (int, error)) {
	dead, err := s.packers.listDead(ctx)
	if err != nil {
		return // A fault may be the cause, and the last listing must succeed.
	}
	var ids []client.JobID
	c := steeringCall{Action: a}
	for _, job := range dead.Jobs {
		if s.random.IntN(3) == 0 {
			ids, c.Jobs = append(ids, job.ID), append(c.Jobs, job.message)
		}
	}
	s.call(s.packers, c, func(*steeringCall) error {
		_, err := act(ctx, queueName, packersName, ids)
		return err
	})
}

// retryOrPurgeAll seldom purges, so that most dead jobs stay until retention has passed them.
func (s *steerer) retryOrPurgeAll(ctx context.Context) {
	if _, err := s.packers.listDead(ctx); err != nil {
		return // Without the listing, the checker could not tell what a purge may have taken.
	}
	a, act := retryAll, s.client.RetryDead
	if s.random.IntN(4) == 0 {
		a, act = purgeAll, s.client.PurgeDead
	}
	s.call(s.packers, steeringCall{Action: a}, func(*steeringCall) error {
		_, err := act(ctx, queueName, packersName)
		return err
	})
}

// rewindAuditors sets a bookmark or, if there is one, goes back to it.
func (s *steerer) rewindAuditors(ctx context.Context) {
	if s.bookmark.QueueID() == "" {
		s.bookmark, s.bookmarked = s.readers[0].positionAfter(auditPublisher)
		return
	}
	if s.settle() < s.bookmarked {
		return // It would be a skip forward, which could hide a lost job.
	}
	s.call(s.auditors, steeringCall{Action: rewind, After: s.bookmarked}, func(*steeringCall) error {
		err := s.client.RewindGroup(ctx, queueName, auditorsName, s.bookmark)
		if errors.Is(err, client.ErrTrimmed) { // It has gone back as far as it can.
			return nil
		}
		return err
	})
	s.bookmark = client.Position{}
}

// purgeAuditors drops only recent jobs. It does nothing while an older one has not ended, which may be lost.
func (s *steerer) purgeAuditors(ctx context.Context) {
	const recent = 5 * time.Second
	publisher := s.writers[auditPublisher]
	if published, _ := publisher.progress(); published-s.settle() > burst*int(recent/s.Pace) {
		return
	}
	s.whilePaused(ctx, s.auditors, 500*time.Millisecond, func() {
		s.call(s.auditors, steeringCall{Action: purgeWaiting, After: s.settle()}, func(c *steeringCall) error {
			_, err := s.client.PurgeGroup(ctx, queueName, auditorsName)
			c.Through, _ = publisher.progress()
			c.Through++ // Publish may not have returned yet.
			if err != nil {
				c.Through += burst * int(lateEffect/s.Pace)
			}
			s.settled = c.Through
			return err
		})
	})
}

// settle brings settled up to date, and returns it.
func (s *steerer) settle() int {
	for {
		next := message{auditPublisher, s.settled + 1}
		status := s.writers[auditPublisher].statusOf(next.Number)
		var finished bool
		s.auditors.update(func(*groupLog) { finished = s.auditors.finished[next] })
		if !finished && status != unsent && status != inDoubt {
			return s.settled
		}
		s.settled++
	}
}
