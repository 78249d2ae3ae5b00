package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/units"
)

// This file shows a keyed queue's settings, and where its keys are.

// rangeCells is the width of the whole key space in a drawing.
const rangeCells = 32

// keyedFacts returns the rows that a keyed queue adds to the top of queue show.
func keyedFacts(q client.Queue, stats client.QueueStats) table {
	ids, lastValues := "remembered for "+units.FormatDuration(q.Keyed.DedupeWindow()), "kept"
	if storedIn(q, stats, 0) != nil { // Every Exchange has reported.
		ids += fmt.Sprintf(" (now %d; duplicates %d)", stats.RememberedIDs, stats.Duplicates)
		lastValues += fmt.Sprintf(" (now %d)", stats.LastValues)
	}
	if !q.Keyed.KeepLast {
		lastValues = "not kept"
	}
	return table{{"Orders by:", describeOrderingKey(*q.Keyed)}, {"IDs:", ids}, {"Last values:", lastValues}}
}

// describeRanges draws each range at its place in the key space, with its home and load.
func describeRanges(q client.Queue, stats client.QueueStats) string {
	rows := table{{"KEYS", "SHARE", "HOME", "HOST", "IN/S", "BYTES/S", "HOTTEST KEY"}}
	for _, home := range q.Keys.Homes {
		host, messages, bytes, hottest := "-", "-", "-", "-"
		if i := slices.IndexFunc(q.Exchanges, func(x client.Exchange) bool { return x.ID == home.Exchange }); i >= 0 {
			host = q.Exchanges[i].Host
		}
		if i := slices.IndexFunc(stats.Exchanges, func(x client.ExchangeStats) bool { return x.ID == home.Exchange && !x.Unknown }); i >= 0 {
			x := stats.Exchanges[i]
			messages, bytes, hottest = humanCount(x.PerSecond.MessagesIn), humanBytes(x.PerSecond.BytesIn), describeHottest(x.Keys, home.KeyRange)
		}
		rows.add(drawRange(home.KeyRange, "#"), shareOfKeys(home.KeyRange), home.Exchange, host, messages, bytes, hottest)
	}
	move := q.Keys.Move
	if move == nil {
		return rows.String()
	}
	return rows.String() + fmt.Sprintf("%s  %s of the keys are moving from Exchange %d to Exchange %d\n",
		drawRange(move.KeyRange, ">"), shareOfKeys(move.KeyRange), move.Source, move.Target)
}

// describeHottest leaves out a key that has left the range since the sample.
func describeHottest(load *client.KeyLoad, r client.KeyRange) string {
	if load == nil || load.Hottest == nil || !r.Contains(load.Hottest.Point) {
		return "-"
	}
	return fmt.Sprintf("%s (%.0f%%)", cmp.Or(escape(load.Hottest.Key), "hidden"), 100*load.Hottest.Share)
}

// drawRange gives even the narrowest range a cell.
func drawRange(r client.KeyRange, mark string) string {
	cellOf := func(point int64) int { return int((point*rangeCells + client.KeyPoints/2) / client.KeyPoints) }
	from := min(cellOf(r.From), rangeCells-1)
	to := max(cellOf(r.To), from+1)
	return "[" + strings.Repeat(".", from) + strings.Repeat(mark, to-from) + strings.Repeat(".", rangeCells-to) + "]"
}

// shareOfKeys says 0% of no range, and 100% only of all keys.
func shareOfKeys(r client.KeyRange) string {
	switch percent := 100 * float64(r.To-r.From) / float64(client.KeyPoints); {
	case percent < 1:
		return "<1%"
	case percent > 99 && percent < 100:
		return ">99%"
	default:
		return fmt.Sprintf("%.0f%%", percent)
	}
}

// describeMoves has a line for each range whose home differs between two maps.
func describeMoves(before, after client.KeyMap) (text string) {
	for _, old := range before.Homes {
		for _, now := range after.Homes {
			moved := client.KeyRange{From: max(old.From, now.From), To: min(old.To, now.To)}
			if old.Exchange != now.Exchange && !moved.IsEmpty() {
				text += fmt.Sprintf("%s  %s of the keys moved from Exchange %d to Exchange %d\n",
					drawRange(moved, ">"), shareOfKeys(moved), old.Exchange, now.Exchange)
			}
		}
	}
	return text
}
