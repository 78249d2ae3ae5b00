package faults

import (
	"slices"
	"testing"
	"time"
)

func at(second int) span {
	return span{time.Duration(second) * time.Second, time.Duration(second) * time.Second}
}

// Each case is what became of the one confirmed message, whose handler fails for good if it fails at all.
func TestCheckJobs(t *testing.T) {
	t.Parallel()
	job := message{auditPublisher, 19}
	if job.behaviour() != hopeless {
		t.Fatalf("%+v is not hopeless", job)
	}
	ran := func(second, attempt int, r result) run { return run{job, at(second), 1, attempt, r} }
	listed := func(second, attempts int, text string) listing {
		return listing{at(second), []deadJob{{message: job, Attempts: attempts, Error: text}}}
	}
	called := func(second int, a action, jobs ...message) []steeringCall {
		return []steeringCall{{Action: a, span: at(second), Jobs: jobs}}
	}
	done, died, itsError := []run{ran(10, 1, succeeded)}, []run{ran(10, 1, failedForGood)}, job.errorText(1)
	doneTwice, revived := append(done, ran(12, 2, succeeded)), append(died, ran(30, 1, succeeded))
	dead, gone := []listing{listed(20, 1, itsError)}, []listing{listed(20, 1, itsError), {span: at(30)}, {span: at(40)}}
	lostAck := groupLog{
		Runs:     []run{ran(10, fewestAttempts, succeeded), ran(100, 1, succeeded)},
		Listings: []listing{listed(98, fewestAttempts, "lost")}, Calls: called(99, retryAll),
	}
	for name, c := range map[string]struct {
		log   groupLog
		fault []span
		want  violationKind
	}{
		"done":                  {log: groupLog{Runs: done}},
		"never run":             {want: unfinished},
		"failed, and forgotten": {log: groupLog{Runs: []run{ran(10, 1, failed)}}, fault: []span{at(10)}, want: unfinished},
		"done, and still there": {log: groupLog{Runs: done, Left: 1}, want: unfinished},
		"never published":       {log: groupLog{Runs: append(done, run{message: message{0, 1}})}, want: invented},
		"run during a pause":    {log: groupLog{Runs: done, Pauses: []span{at(10).widened(time.Second, time.Second)}}, want: notPaused},

		"done twice":                         {log: groupLog{Runs: doneTwice}, want: repeated},
		"done twice, through a fault":        {log: groupLog{Runs: doneTwice}, fault: []span{at(11)}},
		"done twice, through a crash":        {log: groupLog{Runs: doneTwice, Crashes: []crash{{1, at(11)}}}},
		"done twice, and another crashed":    {log: groupLog{Runs: doneTwice, Crashes: []crash{{2, at(11)}}}, want: repeated},
		"done again, after a later fault":    {log: groupLog{Runs: append(done, ran(30, 2, succeeded))}, fault: []span{at(29)}, want: repeated},
		"done again, after a rewind":         {log: groupLog{Runs: doneTwice, Calls: called(11, rewind)}},
		"done again, before a rewind's mark": {log: groupLog{Runs: doneTwice, Calls: []steeringCall{{Action: rewind, span: at(11), After: 19}}}, want: repeated},
		"done again, after a retry":          {log: groupLog{Runs: doneTwice, Calls: called(11, retryAll)}, want: repeated},

		"the next attempt":        {log: groupLog{Runs: []run{ran(10, 1, failed), ran(11, 2, succeeded)}}},
		"an attempt skipped":      {log: groupLog{Runs: []run{ran(10, 1, failed), ran(11, 3, succeeded)}}, want: wrongAttempt},
		"an attempt lost":         {log: groupLog{Runs: []run{ran(10, 1, failed), ran(12, 3, succeeded)}, Crashes: []crash{{2, at(11)}}}},
		"an attempt forgotten":    {log: groupLog{Runs: []run{ran(10, 2, failed), ran(11, 2, succeeded)}}, want: wrongAttempt},
		"too many attempts":       {log: groupLog{Runs: []run{ran(10, mostAttempts+1, succeeded)}}, want: wrongAttempt},
		"given back for free":     {log: groupLog{Runs: []run{ran(10, 1, notStarted), ran(11, 1, succeeded)}}},
		"given back, and charged": {log: groupLog{Runs: []run{ran(10, 1, notStarted), ran(11, 2, succeeded)}}, want: wrongAttempt},

		"dead":                       {log: groupLog{Runs: died, Listings: dead}},
		"dead, with another's error": {log: groupLog{Runs: died, Listings: []listing{listed(20, 1, message{0, 1}.errorText(1))}}, want: wrongError},
		"dead, without an error":     {log: groupLog{Runs: died, Listings: []listing{listed(20, 1, "")}}, want: wrongError},
		"dead, and garbled":          {log: groupLog{Runs: done, Listings: []listing{{at(20), []deadJob{{}}}}}, want: invented},
		"dead, although done":        {log: groupLog{Runs: done, Listings: []listing{listed(20, fewestAttempts, "lost")}}, want: killed},
		"dead of lost attempts":      {log: groupLog{Listings: []listing{listed(20, fewestAttempts, "lost")}}, fault: []span{at(10)}},
		"dead of one lost attempt":   {log: groupLog{Listings: []listing{listed(20, 1, "lost")}}, fault: []span{at(10)}, want: killed},
		"dead of nothing":            {log: groupLog{Listings: []listing{listed(20, fewestAttempts, "lost")}}, want: killed},
		"moved":                      {log: groupLog{Runs: died, Moved: []message{job}}},
		"moved, although done":       {log: groupLog{Runs: done, Moved: []message{job}}, want: killed},

		"retried":                   {log: groupLog{Runs: revived, Calls: called(25, retryChosen, job)}},
		"retried after a lost ack":  {log: lostAck, fault: []span{at(10)}},
		"retried after no lost ack": {log: groupLog{Runs: lostAck.Runs, Calls: lostAck.Calls}, fault: []span{at(10)}, want: repeated},
		"retried, but not chosen":   {log: groupLog{Runs: revived, Calls: called(25, retryChosen)}, want: repeated},
		"purged":                    {log: groupLog{Runs: died, Listings: gone, Calls: called(25, purgeAll)}},
		"purged, but not chosen":    {log: groupLog{Runs: died, Listings: gone, Calls: called(25, purgeChosen)}, want: unfinished},
		"gone before the purge":     {log: groupLog{Runs: died, Listings: gone, Calls: called(35, purgeAll)}, want: unfinished},
		"purged before any listing": {log: groupLog{Runs: died, Calls: called(11, purgeAll)}},
		"purged, but never run":     {log: groupLog{Calls: called(11, purgeAll)}, want: unfinished},
		"purged while waiting":      {log: groupLog{Calls: []steeringCall{{Action: purgeWaiting, After: 18, Through: 19}}}},
		"later than a purge":        {log: groupLog{Calls: []steeringCall{{Action: purgeWaiting, Through: 18}}}, want: unfinished},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			statuses := append(slices.Repeat([]status{unsent}, job.Number-1), confirmed)
			h := history{Published: [][]status{auditPublisher: statuses}, Groups: []groupLog{c.log}, Disturbances: c.fault}
			if c.want == "" {
				expect(t, h)
			} else {
				expect(t, h, c.want)
			}
		})
	}
}

func TestAJobInDoubtMustEndOnlyIfItWasRead(t *testing.T) {
	t.Parallel()
	h := history{Published: [][]status{{inDoubt}}, Groups: []groupLog{{}}}
	expect(t, h)
	h.ReaderLogs = []readerLog{numbered(1)}
	expect(t, h, unfinished)
}
