package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/roq-go/roq/client"
)

func TestBackoffAsPeopleTypeIt(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"250ms..10m": "250ms..10m", "0.5s .. 2 min": "500ms..2m", "5s": "5s..5s", "1ms..1d": "1ms..1d",
		"1..10s": "a unit on each side", "1s...10m": "MIN..MAX", "1s-10m": "MIN..MAX", "1s,10m": "MIN..MAX", "1s 10m": "MIN..MAX",
		"..10m": "MIN..MAX", "1s..": "MIN..MAX", "": "MIN..MAX", "1s..2s..3s": "MIN..MAX", "-1s..1s": "MIN..MAX",
		"0..1s": "shortest delay is 1ms", "10m..1s": "shorter delay first", "1s..1M": "minutes or months",
	} {
		var v backoffValue
		if err := v.Set(text); err == nil && v.String() != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %q and error %v, want %q", text, &v, err, want)
		}
	}
}

func TestTheGroupWithTheOldestUnfinishedJobHoldsTheLog(t *testing.T) {
	t.Parallel()
	queue := client.Queue{Storage: &client.Storage{}, Groups: []client.Group{{Name: "busy"}, {Name: "idle"}, {Name: "stuck", Paused: true}}}
	stats := client.QueueStats{Groups: []client.GroupStats{
		{Name: "busy", Waiting: 900, OldestMillis: 1000},
		{Name: "idle", Dead: 5},
		{Name: "stuck", Waiting: 3, Estimated: true, OldestMillis: 60_000},
	}}
	holder := logHolder(groupReports(queue, stats))
	if holder == nil || holder.waiting() != "≤3" || !strings.Contains(holder.describeHold("q"), "'roqctl group resume q stuck'") {
		t.Errorf("got %+v", holder)
	}
	busy := groupReport{Stats: &client.GroupStats{Waiting: 3, Workers: 1, OldestMillis: 60_000}}
	if text := busy.describeHold("q"); !strings.Contains(text, "More workers") {
		t.Errorf("a group that is behind gives %q", text)
	}
	busy.Stats.HeldKeys = 1
	if text := busy.describeHold("q"); text != "" {
		t.Errorf("a group that waits for a held key gives %q", text)
	}
	stats.Unknown = true
	if holder := logHolder(groupReports(queue, stats)); holder != nil {
		t.Errorf("figures that lack an Exchange give %+v", holder)
	}
}

func TestDeadJobsArePrintedAsTheyArrive(t *testing.T) {
	t.Parallel()
	const count = 3 * deadPageRows
	for _, failure := range []error{nil, errors.New("the leader is gone")} {
		var out bytes.Buffer
		jobs := func(yield func(client.DeadJob, error) bool) {
			for i := range int64(count) {
				yield(client.DeadJob{Exchange: 1, Offset: i + 1, Error: strings.Repeat("\x1b", 20)}, nil)
			}
			if out.Len() == 0 {
				t.Error("nothing was printed before the last job")
			}
			if failure != nil {
				yield(client.DeadJob{}, failure)
			}
		}
		a := &app{stdout: &out}
		err := a.printDeadTable(jobs)
		if text := out.String(); !errors.Is(err, failure) || strings.Count(text, "\n") != count+1 || strings.Contains(text, "\x1b") {
			t.Errorf("got error %v and the table %.200q", err, text)
		}
		out.Reset()
		err = a.printDeadJSON(jobs)
		var list []deadJobReport
		isWhole := json.Unmarshal(out.Bytes(), &list) == nil && len(list) == count && list[count-1].ID == "1:3000"
		if !errors.Is(err, failure) || isWhole != (failure == nil) {
			t.Errorf("with the failure %v, got error %v and %d jobs", failure, err, len(list))
		}
	}
}
