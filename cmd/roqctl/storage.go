package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/units"
)

// storageFlags holds the settings of a durable queue. Those that were not given stay zero.
type storageFlags struct {
	durable  bool
	settings client.Storage
}

func (f *storageFlags) addReplicas(cmd *cobra.Command) {
	cmd.Flags().Func("replicas", "keep `N` copies (default: 1 until the cluster has three hosts, and then 3)", func(text string) (err error) {
		f.settings.Replicas, err = strconv.Atoi(text)
		if err != nil || f.settings.Replicas < 1 {
			return errors.New("give a whole number from 1")
		}
		return nil
	})
}

func (f *storageFlags) addRetention(cmd *cobra.Command) {
	flags, s := cmd.Flags(), &f.settings
	flags.Func("max-age", "keep messages for this `duration` (a new queue gets 7d)", func(text string) error {
		age, err := units.ParseDuration(text)
		s.MaxAgeMillis = age.Milliseconds()
		if err == nil && s.MaxAgeMillis < 1 {
			return errors.New("give a time above 0, such as 12h or 30d")
		}
		return err
	})
	flags.Func("max-bytes", "keep this `size` in each Exchange (a new queue gets 10GiB, or half of a smaller disk)", func(text string) (err error) {
		s.MaxBytes, err = units.ParseSize(text)
		if err == nil && s.MaxBytes < 1 {
			return errors.New("give a size above 0, such as 500MiB")
		}
		return err
	})
	policies := []string{string(client.DropOldest), string(client.RefuseNew)}
	flags.Func("when-full", "the `policy` at --max-bytes: drop-oldest (that of a new queue) or refuse", func(text string) error {
		s.WhenFull = client.WhenFull(text)
		if !slices.Contains(policies, text) {
			return errors.New("give " + strings.Join(policies, " or "))
		}
		return nil
	})
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("when-full", cobra.FixedCompletions(policies, cobra.ShellCompDirectiveNoFileComp)))
}

func (f *storageFlags) given() bool { return f.settings != client.Storage{} }

// forNewQueue returns the settings of a new durable queue, or nil for a transient one.
func (f *storageFlags) forNewQueue() (*client.Storage, error) {
	switch {
	case f.durable:
		return &f.settings, nil
	case f.given():
		return nil, errors.New("only a durable queue has replicas and retention: add --durable")
	}
	return nil, nil
}

func (a *app) queueSetCommand() *cobra.Command {
	var storage storageFlags
	cmd := &cobra.Command{
		Use:   "set NAME",
		Short: "Change a durable queue's replicas or retention",
		Long: `Change a durable queue's replicas or retention. What is not given stays as it is.

If a lower limit would delete stored messages, it says how many, and asks first.
'roqctl queue show' follows the change of replicas.`,
		Example: "  roqctl queue set orders --replicas 3\n  roqctl queue set orders --max-age 30d --max-bytes 100GiB",
		PreRunE: func(*cobra.Command, []string) error {
			if !storage.given() {
				return errors.New("nothing to change: give --replicas, --max-age, --max-bytes or --when-full")
			}
			return nil
		},
		RunE: a.replying(func(ctx context.Context, c *client.Client, args []string) (reply, error) {
			if err := a.confirmStorage(ctx, c, args[0], storage.settings); err != nil {
				return reply{}, err
			}
			if err := c.SetStorage(ctx, args[0], storage.settings); err != nil {
				return reply{}, err
			}
			return a.storageChange(ctx, c, args[0], "changed"), nil
		}),
	}
	storage.addReplicas(cmd)
	storage.addRetention(cmd)
	cmd.SetFlagErrorFunc(explainFixedKeys)
	return a.withYesFlag("do not ask before deleting messages", cmd)
}

// storageChange reports a change to a durable queue, with the settings that it has now.
func (a *app) storageChange(ctx context.Context, c *client.Client, name, done string) reply {
	queue, err := c.Queue(ctx, name)
	if err != nil || queue.Storage == nil {
		a.notef("warning: cannot read the settings back: see 'roqctl queue show %s'", name)
		return queueChange(name, done)
	}
	s := *queue.Storage
	r := replyf(changeReport{Queue: name, Result: done, Storage: &s, Keyed: queue.Keyed},
		"%s %s queue %s with %s; it keeps %s\n", done, kindOf(queue), name, english.Plural(s.Replicas, "replica", ""), describeRetention(s))
	if isKeyed(queue) {
		r.text += "It " + describeKeyed(*queue.Keyed) + ".\n"
	}
	return r
}

func describeRetention(s client.Storage) string {
	then := "drops the oldest"
	if s.WhenFull == client.RefuseNew {
		then = "refuses new messages"
	}
	size := units.FormatSize(s.MaxBytes)
	if !strings.HasSuffix(size, "B") {
		size += " bytes"
	}
	age := units.FormatDuration(time.Duration(s.MaxAgeMillis) * time.Millisecond)
	return fmt.Sprintf("%s and %s per Exchange, and %s when full", age, size, then)
}

// stored is the amount that durable Exchanges retain.
type stored struct {
	Messages int64 `json:"messages"`
	Bytes    int64 `json:"bytes"`
	// Delayed counts the messages that are not due yet, and Expired those that were skipped for their TTL.
	Delayed int64 `json:"delayed"`
	Expired int64 `json:"expired"`
}

// storedIn adds up a durable queue's Exchanges, or only the one with this ID if it is not 0. It returns
// nil unless each of them has reported.
func storedIn(q client.Queue, stats client.QueueStats, id int) *stored {
	if q.Storage == nil || !q.Running {
		return nil
	}
	var sum stored
	for _, x := range q.Exchanges {
		if id != 0 && x.ID != id {
			continue
		}
		i := slices.IndexFunc(stats.Exchanges, func(figures client.ExchangeStats) bool { return figures.ID == x.ID })
		if i < 0 || stats.Exchanges[i].Unknown {
			return nil
		}
		sum.Messages += stats.Exchanges[i].StoredMessages
		sum.Bytes += stats.Exchanges[i].StoredBytes
		sum.Delayed += stats.Exchanges[i].DelayedMessages
		sum.Expired += stats.Exchanges[i].ExpiredMessages
	}
	return &sum
}

// String returns a dash if s is nil, which means that the amount is not known.
func (s *stored) String() string {
	if s == nil {
		return "-"
	}
	if s.Delayed > 0 {
		return fmt.Sprintf("%s (%s msg, %s delayed)", humanBytes(s.Bytes), humanCount(s.Messages), humanCount(s.Delayed))
	}
	return fmt.Sprintf("%s (%s msg)", humanBytes(s.Bytes), humanCount(s.Messages))
}

// durableQueue looks up a queue for a command that needs storage. The error for a transient one says what it lacks.
func durableQueue(ctx context.Context, c *client.Client, name, lacks string) (client.Queue, error) {
	queue, err := c.Queue(ctx, name)
	if err == nil && !isDurable(queue) {
		err = fmt.Errorf("queue %q: %w, so it %s: that needs a durable queue", name, client.ErrTransient, lacks)
	}
	return queue, err
}

// storageStats returns the figures of a durable queue, if there are any. They only add detail.
func storageStats(ctx context.Context, c *client.Client, q client.Queue) (stats client.QueueStats) {
	if q.Storage != nil && q.Running {
		stats, _ = c.Stats(ctx, q.Name) // Without the figures, the amounts show as unknown.
	}
	return stats
}

// describeReplicas gives a queue's replica setting, and counts by state the replicas that do not vote.
func describeReplicas(q client.Queue) string {
	if q.Storage == nil {
		return "-"
	}
	var notVoting []string
	for _, x := range q.Exchanges {
		for _, r := range x.Replicas {
			if r.State != client.ReplicaVoting {
				notVoting = append(notVoting, string(r.State))
			}
		}
	}
	if len(notVoting) == 0 {
		return strconv.Itoa(q.Storage.Replicas)
	}
	return fmt.Sprintf("%d, %s", q.Storage.Replicas, countEach(notVoting))
}

func replicaTable(q client.Queue) table {
	rows := table{{"EXCHANGE", "REPLICA", "STATE"}}
	for _, x := range q.Exchanges {
		for _, r := range x.Replicas {
			state := string(r.State)
			if r.Fault != "" {
				state += ": " + r.Fault
			}
			rows.add(x.ID, r.Host, state)
		}
	}
	return rows
}
