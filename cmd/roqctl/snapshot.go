package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/roq-go/roq/client"
)

const (
	unlimited      = math.MaxInt
	snapshotEvents = 10
	// minNameWidth is the least width of a queue's name in a narrow window.
	minNameWidth = 12
	// figuresWidth is the usual width of all the other columns of the queues.
	figuresWidth = 80
)

// snapshot is what top shows. During an outage it has an Error, and the last figures that came.
type snapshot struct {
	Time   time.Time      `json:"time,omitzero"`
	Error  string         `json:"error,omitempty"`
	Hosts  []client.Host  `json:"hosts"`
	Queues []queueLoad    `json:"queues"`
	Events []client.Event `json:"events"`
}

type queueLoad struct {
	client.QueueStats
	Kind         string        `json:"kind"`
	Running      bool          `json:"running"`
	Health       client.Health `json:"health"`
	Reason       string        `json:"reason"`
	PausedGroups []string      `json:"paused_groups,omitempty"`
	reports      []groupReport
}

func busiestFirst(queues []client.Queue, stats []client.QueueStats) []queueLoad {
	byName := make(map[string]client.QueueStats, len(stats))
	for _, s := range stats {
		byName[s.Name] = s
	}
	loads := make([]queueLoad, len(queues))
	for i, q := range queues {
		loads[i] = queueLoad{QueueStats: byName[q.Name], Kind: kindOf(q), Running: q.Running, Health: q.Health, Reason: q.Reason}
		loads[i].Name, loads[i].reports = q.Name, groupReports(q, byName[q.Name])
		for _, g := range q.Groups {
			if g.Paused {
				loads[i].PausedGroups = append(loads[i].PausedGroups, g.Name)
			}
		}
	}
	slices.SortFunc(loads, func(a, b queueLoad) int {
		return cmp.Or(rank(a)-rank(b), cmp.Compare(b.PerSecond.MessagesIn, a.PerSecond.MessagesIn), cmp.Compare(a.Name, b.Name))
	})
	return loads
}

// rank puts the queues that are not well first, so that a short window shows them.
func rank(q queueLoad) int {
	if isUnhealthy(q.Health) {
		return 0
	}
	return 1
}

func newestFirst(events []client.Event) []client.Event {
	latest := append([]client.Event{}, events[max(0, len(events)-snapshotEvents):]...)
	slices.Reverse(latest)
	return latest
}

// render returns at most height lines of at most width characters, all escaped.
func (s snapshot) render(width, height int) []string {
	lines := s.headline()
	sections := [][]string{hostTable(s.Hosts).lines(), s.queueLines(width), s.groupLines(width, false), s.groupLines(width, true), s.eventLines()}
	sections = slices.DeleteFunc(sections, func(section []string) bool { return len(section) == 0 })
	for i, rows := range shareRows(sections, height-len(lines)-len(sections)) {
		if rows > 0 {
			lines = append(append(lines, ""), shorten(sections[i], rows)...)
		}
	}
	lines = lines[:min(len(lines), height)]
	for i, line := range lines {
		lines[i] = clip(escape(line), width)
	}
	return lines
}

func (s snapshot) headline() []string {
	var all client.Traffic
	for _, q := range s.Queues {
		all = all.Plus(q.PerSecond)
	}
	when := s.Time.Format(time.TimeOnly)
	switch {
	case s.Error != "" && s.Time.IsZero():
		return []string{"RoQ  DISCONNECTED, trying again", s.Error}
	case s.Error != "":
		return []string{"RoQ  DISCONNECTED, trying again; these figures are from " + when, s.Error}
	}
	return []string{fmt.Sprintf("RoQ  %s  %s, %s  %s msg/s in, %s out", when, english.Plural(len(s.Hosts), "host", ""),
		english.Plural(len(s.Queues), "queue", ""), humanCount(all.MessagesIn), humanCount(all.MessagesOut))}
}

func (s snapshot) queueLines(width int) []string {
	if len(s.Queues) == 0 {
		return []string{noQueues}
	}
	rows := table{{"QUEUE", "HEALTH", "IN/S", "BYTES/S", "OUT/S", "DROPS/S", "PENDING", "PUBS", "SUBS", "EXCH", "KIND"}}
	for _, q := range s.Queues {
		name, rate := clip(q.Name, max(minNameWidth, width-figuresWidth)), q.PerSecond
		if !q.Running || q.Unknown {
			rows.add(name, q.Health, "-", "-", "-", "-", "-", "-", "-", "-", q.Kind)
			continue
		}
		var pending int64
		for _, x := range q.Exchanges {
			pending += x.PendingBytes
		}
		rows.add(name, q.Health, humanCount(rate.MessagesIn), humanBytes(rate.BytesIn), humanCount(rate.MessagesOut), humanCount(rate.Dropped),
			humanBytes(pending), q.Publishers, q.Subscribers, len(q.Exchanges), q.Kind)
	}
	if !slices.ContainsFunc(s.Queues, func(q queueLoad) bool { return q.Kind == kindKeyed }) {
		rows.deleteColumn("KIND")
	}
	return rows.lines()
}

// groupLines lists the groups of the durable queues, or those of the transient ones, which have other columns.
func (s snapshot) groupLines(width int, transient bool) []string {
	var groups []groupReport
	for _, q := range s.Queues {
		for _, g := range q.reports {
			if g.Transient == transient {
				g.Name = clip(q.Name+"/"+g.Name, max(2*minNameWidth, width-figuresWidth))
				groups = append(groups, g)
			}
		}
	}
	if len(groups) == 0 {
		return nil
	}
	return groupTable(groups, "GROUP").lines()
}

func (s snapshot) eventLines() []string {
	if len(s.Events) == 0 {
		return []string{"There are no recent events."}
	}
	rows := table{{"TIME", "EVENT", "QUEUE", "WHAT AND WHY"}}
	for _, e := range s.Events {
		rows.add(e.Time.Local().Format(time.TimeOnly), e.Kind, cmp.Or(e.Queue, "-"), escape(e.Text))
	}
	return rows.lines()
}

// shareRows returns how many of the window's rows each section gets. They take turns, so that a long
// section cannot crowd out a short one.
func shareRows(sections [][]string, room int) []int {
	rows := make([]int, len(sections))
	for dealt := true; dealt; {
		dealt = false
		for i, section := range sections {
			if room > 0 && rows[i] < len(section) {
				rows[i]++
				room--
				dealt = true
			}
		}
	}
	return rows
}

// shorten cuts lines to so many rows. The last row says how many are left out, if that still leaves
// room for the header and one line.
func shorten(lines []string, rows int) []string {
	if rows == len(lines) || rows < 3 {
		return lines[:rows]
	}
	return append(lines[:rows-1:rows-1], fmt.Sprintf("… and %d more", len(lines)-rows+1))
}

func clip(text string, width int) string {
	if runes := []rune(text); len(runes) > width {
		return string(runes[:width-1]) + "…"
	}
	return text
}
