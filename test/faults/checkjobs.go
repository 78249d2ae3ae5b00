package faults

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"
)

const (
	// recordLag bounds the time from a run's end until its answer is stored, and from a change of a group or
	// a worker's crash until the leader has acted on it.
	recordLag = 2 * time.Second
	noticeLag = 500 * time.Millisecond
	// aftermath is how long a worker may take to notice a fault, even when the cluster has healed.
	aftermath = ackTimeout
	forever   = time.Duration(math.MaxInt64 / 2)
)

// groupCheck judges what has become of one group's jobs.
type groupCheck struct {
	history
	groupLog
	found *violations
	// runs has each job's runs, and listed the indexes of the listings that have it. Both are in order.
	runs   map[message][]run
	listed map[message][]int
}

func (h history) checkGroup(g groupLog, delivered map[message]bool, found *violations) {
	c := groupCheck{h, g, found, map[message][]run{}, map[message][]int{}}
	byStart := slices.SortedStableFunc(slices.Values(g.Runs), func(a, b run) int { return cmp.Compare(a.Began, b.Began) })
	for _, r := range byStart {
		c.checkRun(r)
		c.runs[r.message] = append(c.runs[r.message], r)
	}
	for i, l := range g.Listings {
		for _, job := range l.Jobs {
			c.checkDead(job, l.span)
			c.listed[job.message] = append(c.listed[job.message], i)
		}
	}
	c.checkAllEnded(delivered)
	if g.Left > 0 {
		found.add(unfinished, "the figures of the "+g.Name, "%d jobs are left", g.Left)
	}
}

func (c groupCheck) add(kind violationKind, format string, args ...any) {
	c.found.add(kind, "the "+c.Name, format, args...)
}

// isJob reports whether a message may have been stored, and matches the group.
func (c groupCheck) isJob(m message) bool {
	return c.statusOf(m) != unsent && (c.Name != auditorsName || m.Publisher == auditPublisher)
}

// mayLoseAnswer reports whether a fault or its worker's crash may have kept a run's answer from being stored.
func (c groupCheck) mayLoseAnswer(r run) bool {
	return c.disturbed(r.span) || slices.ContainsFunc(c.Crashes, func(x crash) bool {
		return x.Worker == r.Worker && x.widened(recordLag, 0).overlaps(r.span)
	})
}

// mayLoseAttempt reports whether a job may have been sent in s, and have reached no handler or got no answer.
func (c groupCheck) mayLoseAttempt(s span) bool {
	return c.disturbed(s) || slices.ContainsFunc(c.Crashes, func(x crash) bool { return x.widened(noticeLag, noticeLag).overlaps(s) })
}

// called reports whether a call of one of these kinds may have covered a job in s.
func (c groupCheck) called(m message, s span, actions ...action) bool {
	return slices.ContainsFunc(c.Calls, func(call steeringCall) bool {
		return slices.Contains(actions, call.Action) && call.overlaps(s) && c.covers(call, m)
	})
}

func (c groupCheck) covers(call steeringCall, m message) bool {
	unordered := c.statusOf(m) != confirmed // Its publisher gave it up, and so it may lie anywhere in the log.
	switch call.Action {
	case retryChosen, purgeChosen:
		return slices.Contains(call.Jobs, m)
	case rewind:
		return unordered || m.Number > call.After
	case purgeWaiting:
		return (unordered || m.Number > call.After) && m.Number <= call.Through
	default:
		return true
	}
}

// checkRun judges a run by those of its job that began before it.
func (c groupCheck) checkRun(r run) {
	if !c.isJob(r.message) {
		c.add(invented, "%+v", r)
		return
	}
	c.checkArrival(r.message, r.Began, "the "+c.Name, c.found)
	inPause := func(p span) bool { return p.Began+noticeLag < r.Began && r.Began < p.Ended && !c.disturbed(p) }
	if slices.ContainsFunc(c.Pauses, inPause) {
		c.add(notPaused, "%+v", r)
	}
	earlier := c.runs[r.message]
	switch {
	case r.Attempt < 1 || r.Attempt > mostAttempts:
		c.add(wrongAttempt, "%+v", r)
	case len(earlier) > 0:
		c.checkNextRun(earlier[len(earlier)-1], r)
	}
}

func (c groupCheck) checkNextRun(last, r run) {
	between := span{last.Began, r.Began}
	mayBeDead := last.Result == failedForGood || last.Result == failed && last.Attempt >= fewestAttempts || c.mayLoseAttempt(between)
	want := last.Attempt + 1
	if last.Result == notStarted {
		want = last.Attempt
	}
	switch {
	case c.called(r.message, between.widened(noticeLag, 0), rewind):
	case c.mayLoseAnswer(last) && r.Began-last.Ended < awaitLimit:
	case c.mayLoseAnswer(last) && c.wasRevived(r.message, span{last.Ended, r.Began}): // Its last attempt's ack was lost.
	case last.Result == succeeded || r.Began < last.Ended:
		c.add(repeated, "%+v, after %+v", r, last)
	case mayBeDead && c.called(r.message, between, retryChosen, retryAll):
	case last.Result == failedForGood:
		c.add(repeated, "%+v, after %+v", r, last)
	case r.Attempt < want || r.Attempt > want && !c.mayLoseAttempt(between):
		c.add(wrongAttempt, "%+v, after %+v", r, last)
	}
}

// wasRevived reports whether a job was listed as dead in s, and then retried.
func (c groupCheck) wasRevived(m message, s span) bool {
	return slices.ContainsFunc(c.Listings, func(l listing) bool {
		return l.overlaps(s) && c.called(m, span{l.Began, s.Ended}, retryChosen, retryAll) &&
			slices.ContainsFunc(l.Jobs, func(job deadJob) bool { return job.message == m })
	})
}

// checkDead judges a job that was listed in s. It has died of its handler's error, or else of a lost attempt.
func (c groupCheck) checkDead(job deadJob, s span) {
	if !c.isJob(job.message) {
		c.add(invented, "the dead job %v, as %+v", job.ID, job.message)
		return
	}
	runs := slices.DeleteFunc(slices.Clone(c.runs[job.message]), func(r run) bool { return r.Began > s.Ended })
	hasItsError := func(r run) bool {
		return r.Attempt == job.Attempts && job.Error == r.errorText(r.Attempt) && r.Result != succeeded && r.Result != notStarted
	}
	// The job may have run again since the listing began, so the run before that is the last to be sure of.
	last := run{span: span{-forever, -forever}}
	for _, r := range runs {
		if r.Began <= s.Began {
			last = r
		}
	}
	switch byHandler := strings.HasPrefix(job.Error, errorPrefix); {
	case job.Error == "", byHandler && !slices.ContainsFunc(runs, hasItsError):
		c.add(wrongError, "%+v has %.80q after %d attempts, and its runs were %+v", job.message, job.Error, job.Attempts, runs)
	case job.Attempts < fewestAttempts && (!byHandler || job.behaviour() != hopeless),
		last.Result == succeeded && !c.mayLoseAnswer(last),
		!byHandler && !c.mayLoseAnswer(last) && !c.mayLoseAttempt(span{last.Began, s.Ended}):
		c.add(killed, "%+v of %.80q after %d attempts, and its runs were %+v", job.message, job.Error, job.Attempts, runs)
	}
}

// checkAllEnded reports the jobs that are not done, dead, moved or purged, and cannot have expired.
func (c groupCheck) checkAllEnded(delivered map[message]bool) {
	ended := map[message]bool{}
	for _, r := range c.Runs {
		ended[r.message] = ended[r.message] || r.Result == succeeded
	}
	for _, job := range c.finalListing() {
		ended[job.message] = true
	}
	for _, m := range c.Moved {
		switch {
		case !c.isJob(m):
			c.add(invented, "%+v, which was moved", m)
		case !c.mayHaveDied(m, forever):
			c.add(killed, "%+v was moved, and its runs were %+v", m, c.runs[m])
		}
		ended[m] = true
	}
	for publisher, statuses := range c.Published {
		for i, f := range statuses {
			if m := (message{publisher, i + 1}); c.isJob(m) && m.mustArrive() && !ended[m] && (f == confirmed || delivered[m]) && !c.mayBePurged(m) {
				c.add(unfinished, "%+v, whose runs were %+v", m, c.runs[m])
			}
		}
	}
}

// mayHaveDied reports whether a job had cause to die before a time.
func (c groupCheck) mayHaveDied(m message, before time.Duration) bool {
	runs := c.runs[m]
	return slices.ContainsFunc(runs, func(r run) bool {
		isLast := r.Result == failedForGood || r.Result != succeeded && r.Attempt >= fewestAttempts
		lostOthers := c.mayLoseAttempt(span{r.Began, min(before, r.Ended+awaitLimit)}) && (r.Result != succeeded || c.mayLoseAnswer(r))
		return r.Began <= before && (isLast || lostOthers)
	})
}

// mayBePurged reports whether a call explains why a job has gone. A dead job must have stayed in every
// listing until that call.
func (c groupCheck) mayBePurged(m message) bool {
	gone := span{-forever, forever}
	if runs := c.runs[m]; len(runs) > 0 {
		gone.Began = runs[len(runs)-1].Began
	}
	if listed := c.listed[m]; len(listed) > 0 {
		// The final listing lacks the job, so there is one after the last that has it.
		if i := listed[len(listed)-1]; c.Listings[i].Ended > gone.Began {
			return c.called(m, span{c.Listings[i].Began, c.Listings[i+1].Ended}, purgeChosen, purgeAll, purgeWaiting)
		}
	}
	// No listing has seen it dead since its last run, so it must have died just before the purge.
	gone.Ended = gone.Began + awaitLimit
	return c.called(m, span{-forever, forever}, purgeWaiting) || c.mayHaveDied(m, gone.Ended) && c.called(m, gone, purgeAll, purgeChosen)
}
