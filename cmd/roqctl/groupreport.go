package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/units"
)

// atMost marks a count that is an estimate.
const atMost = "≤"

// filterWidth bounds a group's prefixes or patterns in a table.
const filterWidth = 60

// groupReport is the JSON of a group. It has no figures unless every Exchange reports.
type groupReport struct {
	client.Group
	// Transient marks the group of a transient queue, which has no stored settings.
	Transient bool               `json:"transient,omitempty"`
	Stats     *client.GroupStats `json:"stats,omitempty"`
	// onKeyedQueue makes the text say whether the group is ordered.
	onKeyedQueue bool
}

// groupReports joins a queue's groups with their figures. Only the figures tell of a transient queue's groups.
func groupReports(queue client.Queue, stats client.QueueStats) []groupReport {
	reports := []groupReport{}
	for _, g := range queue.Groups {
		reports = append(reports, groupReport{Group: g, onKeyedQueue: queue.Keyed != nil})
	}
	if !isDurable(queue) {
		for _, s := range stats.Groups {
			reports = append(reports, groupReport{Group: client.Group{Name: s.Name}, Transient: true})
		}
	}
	for i, g := range reports {
		at := slices.IndexFunc(stats.Groups, func(s client.GroupStats) bool { return s.Name == g.Name })
		if at >= 0 && !stats.Unknown { // A sum that lacks an Exchange would be too low.
			reports[i].Stats = &stats.Groups[at]
		}
	}
	return reports
}

func groupsOf(ctx context.Context, c *client.Client, name string) ([]groupReport, error) {
	queue, err := c.Queue(ctx, name)
	if err != nil {
		return nil, err
	}
	var stats client.QueueStats
	if queue.Running {
		stats, err = c.Stats(ctx, name)
	}
	if isDurable(queue) {
		err = nil // The groups are known, and their figures show as unknown.
	}
	return groupReports(queue, stats), err
}

func findGroup(ctx context.Context, c *client.Client, queue, name string) (groupReport, error) {
	groups, err := groupsOf(ctx, c, queue)
	if err != nil {
		return groupReport{}, err
	}
	return pickGroup(groups, name)
}

// withStoredGroup first looks up the group that a command's first two arguments name, in a durable queue.
func withStoredGroup(do func(ctx context.Context, c *client.Client, g groupReport, args []string) (reply, error)) replyingAction {
	return func(ctx context.Context, c *client.Client, args []string) (reply, error) {
		queue, err := c.Queue(ctx, args[0])
		if err != nil {
			return reply{}, err
		}
		if !isDurable(queue) {
			return reply{}, fmt.Errorf("queue %q: %w, so it stores no jobs, and a group lasts only as long as its workers", queue.Name, client.ErrTransient)
		}
		g, err := pickGroup(groupReports(queue, storageStats(ctx, c, queue)), args[1])
		if err != nil {
			return reply{}, err
		}
		return do(ctx, c, g, args)
	}
}

func pickGroup(groups []groupReport, name string) (groupReport, error) {
	if at := slices.IndexFunc(groups, func(g groupReport) bool { return g.Name == name }); at >= 0 {
		return groups[at], nil
	}
	return groupReport{}, fmt.Errorf("%w: %q", client.ErrNoGroup, name)
}

// figure returns the cell for one of the group's counts, or a dash if they are not known.
func (g groupReport) figure(count func(*client.GroupStats) int64) string {
	if g.Stats == nil {
		return "-"
	}
	return humanCount(count(g.Stats))
}

func (g groupReport) waiting() string {
	cell := g.figure(func(s *client.GroupStats) int64 { return s.Waiting })
	if g.Stats != nil && g.Stats.Estimated {
		return atMost + cell
	}
	return cell
}

func (g groupReport) hasUnfinishedJobs() bool {
	return g.Stats != nil && g.Stats.Waiting+g.Stats.InFlight > 0
}

func (g groupReport) oldest() string {
	if !g.hasUnfinishedJobs() {
		return "-"
	}
	return (time.Duration(g.Stats.OldestMillis) * time.Millisecond).Round(time.Second).String()
}

func (g groupReport) state() string {
	if g.Paused {
		return "paused"
	}
	return "active"
}

// order returns a word for how the group treats a key's jobs, and what that means.
func (g groupReport) order() (word, meaning string) {
	switch {
	case g.HoldOnDead:
		return "by key (hold)", "a key's jobs run one at a time, and a dead job holds up its key"
	case g.Ordered:
		return "by key", "a key's jobs run one at a time, and go on after a dead job"
	}
	return "none", "a key's jobs run in any order and side by side, since the group was created without --ordered"
}

func (g groupReport) backoff() string {
	first, longest := g.Backoff()
	return (&backoffValue{first, longest}).String()
}

// field is a value with its label.
type field struct{ label, value string }

// figures lists the group's jobs and workers. A transient queue keeps no dead jobs, and counts what it has lost.
func (g groupReport) figures() []field {
	fields := []field{
		{"Waiting", g.waiting()},
		{"In flight", g.figure(func(s *client.GroupStats) int64 { return s.InFlight })},
	}
	if g.Transient {
		fields = append(fields,
			field{"Failed", g.figure(func(s *client.GroupStats) int64 { return s.Failed })},
			field{"Dropped", g.figure(func(s *client.GroupStats) int64 { return s.Dropped })})
	} else {
		fields = append(fields, field{"Dead", g.figure(func(s *client.GroupStats) int64 { return s.Dead })})
	}
	if g.onKeyedQueue {
		fields = append(fields, field{"Held keys", g.figure(func(s *client.GroupStats) int64 { return s.HeldKeys })})
	}
	return append(fields, field{"Workers", g.figure(func(s *client.GroupStats) int64 { return int64(s.Workers) })}, field{"Oldest", g.oldest()})
}

// columns lists what a table shows of the group.
func (g groupReport) columns() []field {
	if g.Transient {
		return g.figures()
	}
	results := cmp.Or(g.Results, "-")
	if g.AllResults {
		results += " (all)"
	}
	fields := g.figures()
	if g.onKeyedQueue {
		order, _ := g.order()
		fields = append(fields, field{"Order", order})
	}
	return append(fields, field{"State", g.state()}, field{"Attempts", strconv.Itoa(g.MaxAttempts)},
		field{"Backoff", g.backoff()}, field{"Dead to", cmp.Or(g.DeadTo, "-")}, field{"Results", results})
}

// groupTable has a row for each group. They must all be transient, or none.
func groupTable(groups []groupReport, nameHeader string) (rows table) {
	withKeys := slices.ContainsFunc(groups, func(g groupReport) bool { return len(g.Patterns) > 0 })
	for i, g := range groups {
		columns := append([]field{{nameHeader, g.Name}}, g.columns()...)
		if withKeys {
			columns = append(columns, field{"Prefixes", clip(cmp.Or(quoteEach(g.Prefixes), "-"), filterWidth)},
				field{"Patterns", clip(cmp.Or(quoteEach(g.Patterns), "-"), filterWidth)})
		}
		if i == 0 {
			rows = append(rows, textsOf(columns, func(f field) string { return strings.ToUpper(f.label) }))
		}
		rows = append(rows, textsOf(columns, func(f field) string { return f.value }))
	}
	return rows
}

func (g groupReport) facts() table {
	facts := table{{"Name:", g.Name}}
	if !g.Transient {
		facts = append(facts, g.settings()...)
	}
	if g.onKeyedQueue {
		word, meaning := g.order()
		facts.add("Order:", word+": "+meaning)
	}
	for _, f := range g.figures() {
		if strings.HasPrefix(f.value, atMost) {
			f.value += " (an estimate)"
		}
		facts.add(f.label+":", f.value)
	}
	return facts
}

func quoteEach(texts []string) string { return strings.Join(textsOf(texts, strconv.Quote), " ") }

func (g groupReport) settings() table {
	prefixes, from, attempts, results := cmp.Or(quoteEach(g.Prefixes), "-"), "start", strconv.Itoa(g.MaxAttempts), cmp.Or(g.Results, "-")
	if len(g.Prefixes)+len(g.Patterns) == 0 {
		prefixes = "all keys"
	}
	if g.FromMicros != 0 {
		from = localTime(time.UnixMicro(g.FromMicros))
	}
	if g.CallAttempts != 0 {
		attempts += fmt.Sprintf(", or %d while a caller waits", g.CallAttempts)
	}
	if g.AllResults {
		results += ", with empty results and dead jobs"
	}
	return table{
		{"State:", g.state()},
		{"Prefixes:", prefixes},
		{"Patterns:", cmp.Or(quoteEach(g.Patterns), "-")},
		{"From:", from},
		{"Max attempts:", attempts},
		{"Backoff:", g.backoff()},
		{"Ack timeout:", units.FormatDuration(time.Duration(g.AckTimeoutMillis) * time.Millisecond)},
		{"Results:", results},
		{"Dead to:", cmp.Or(g.DeadTo, "-")},
	}
}

// describeHeldKeys says what to do about the keys that dead jobs hold up, if there are any.
func describeHeldKeys(queue string, groups ...groupReport) (text string) {
	for _, g := range groups {
		if g.HoldOnDead && g.Stats != nil && g.Stats.Dead > 0 {
			text += fmt.Sprintf(`
Dead jobs of group %[2]s hold up their keys: %[1]s. 'roqctl group dead list %[3]s %[2]s' shows them.
'roqctl group dead retry %[3]s %[2]s' runs them again, and 'roqctl group dead purge %[3]s %[2]s' skips them.
`, humanCount(g.Stats.Dead), g.Name, queue)
		}
	}
	return text
}

// logHolder returns the stored group with the oldest unfinished job, or nil if none is known to have one.
func logHolder(groups []groupReport) (holder *groupReport) {
	for i, g := range groups {
		if !g.Transient && g.hasUnfinishedJobs() && (holder == nil || g.Stats.OldestMillis > holder.Stats.OldestMillis) {
			holder = &groups[i]
		}
	}
	return holder
}

// describeHold says that g keeps a queue's messages from retention, and how to end that. It says nothing of a group that
// keeps up, or of jobs behind a held key, which retention copies.
func (g groupReport) describeHold(queue string) string {
	const keepsUp = 5 * time.Second
	finish := "More workers would finish its jobs sooner"
	switch {
	case g.Paused:
		finish = fmt.Sprintf("It is paused: run 'roqctl group resume %s %s'", queue, g.Name)
	case g.Stats.Workers == 0:
		finish = fmt.Sprintf("It has no workers: start one with 'roqctl work %s %s -- COMMAND'", queue, g.Name)
	case g.Stats.HeldKeys > 0 || g.Stats.OldestMillis < keepsUp.Milliseconds():
		return ""
	}
	return fmt.Sprintf(`
Group %s holds the log: its oldest unfinished job is %s old, and retention waits for it.
%s.
'roqctl group purge %s %[1]s' deletes its waiting jobs, and 'roqctl group remove %[4]s %[1]s' the group.
`, g.Name, g.oldest(), finish, queue)
}
