package client

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/export"
	"github.com/roq-go/roq/internal/units"
)

// This file tells what an import takes from the empty queue that it replaces.

// noteReplaced looks at the queue that has the name, if there is one, just before the import replaces it.
func (m *importer) noteReplaced(ctx context.Context) error {
	var (
		old    bsonproto.QueueReply
		values bsonproto.ValuesReply
	)
	err := m.client.gcms.Read(ctx, bsonproto.QueueRequest{Cmd: bsonproto.CmdQueue, Queue: m.config.Queue}, &old)
	if err == nil && old.Queue.Storage != nil {
		err = m.client.gcms.Read(ctx, bsonproto.QueueRequest{Cmd: bsonproto.CmdListValues, Queue: m.config.Queue}, &values)
	}
	if bsonproto.CodeOf(err) == CodeNoQueue {
		return nil
	}
	m.replaced, m.overwritten = true, overwritten(old.Queue, valuesByName(values.Values), m.file.Manifest.Queue)
	return err
}

// overwritten lists the groups, named subscribers and values of old that give way to those of the same name in an export.
func overwritten(old Queue, values map[string][]byte, by export.Definition) (lost []string) {
	for _, was := range old.Groups {
		if i := slices.IndexFunc(by.Groups, func(g Group) bool { return g.Name == was.Name }); i >= 0 {
			if changes := groupChanges(was, by.Groups[i]); len(changes) > 0 {
				lost = append(lost, fmt.Sprintf("group %s has the export's settings: %s", was.Name, strings.Join(changes, ", ")))
			}
		}
	}
	for _, was := range old.Subscribers {
		if slices.ContainsFunc(by.Subscribers, func(s NamedSubscriber) bool { return s.Name == was.Name }) {
			lost = append(lost, fmt.Sprintf("subscriber %s has the export's position", was.Name))
		}
	}
	for _, v := range by.Values {
		if was, had := values[v.Name]; had && !bytes.Equal(was, v.Value) {
			lost = append(lost, fmt.Sprintf("value %s has the export's content", v.Name))
		}
	}
	return lost
}

func groupChanges(was, is Group) (changes []string) {
	before := settingsOf(was)
	for i, after := range settingsOf(is) {
		if after != before[i] {
			changes = append(changes, fmt.Sprintf("%s %s (was %s)", after.name, after.value, before[i].value))
		}
	}
	return changes
}

type groupSetting struct{ name, value string }

func settingsOf(g Group) []groupSetting {
	attempts := fmt.Sprint(g.MaxAttempts)
	if g.CallAttempts != 0 {
		attempts += " by default"
	}
	first, longest := g.Backoff()
	return []groupSetting{
		{"prefix", fmt.Sprintf("%q", slices.Sorted(slices.Values(g.Prefixes)))},
		{"match", fmt.Sprintf("%q", slices.Sorted(slices.Values(g.Patterns)))},
		{"from", describeStart(g)},
		{"max-attempts", attempts},
		{"backoff", units.FormatDuration(first) + ".." + units.FormatDuration(longest)},
		{"ack-timeout", units.FormatDuration(ackTimeoutOf(g))},
		{"results", cmp.Or(g.Results, "none")},
		{"all-results", fmt.Sprint(g.AllResults)},
		{"dead-to", cmp.Or(g.DeadTo, "none")},
		{"ordered", fmt.Sprint(g.Ordered)},
		{"hold-on-dead", fmt.Sprint(g.HoldOnDead)},
		{"paused", fmt.Sprint(g.Paused)},
	}
}
