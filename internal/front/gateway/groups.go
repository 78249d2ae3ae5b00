package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/notation"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/security/auth"
)

// This file has the two verbs after HELLO that may create a group.

// groupRequest names a group, and has the settings that it gets if it is new.
type groupRequest struct {
	Queue    string `json:"queue"`
	Group    string `json:"group"`
	Settings struct {
		Prefixes    []string `json:"prefixes"`
		Patterns    []string `json:"patterns"`
		From        string   `json:"from"`
		MaxAttempts int      `json:"max_attempts"`
		AckTimeout  millis   `json:"ack_timeout_ms"`
		MinBackoff  millis   `json:"min_backoff_ms"`
		MaxBackoff  millis   `json:"max_backoff_ms"`
		Results     string   `json:"results"`
		AllResults  bool     `json:"all_results"`
		DeadTo      string   `json:"dead_to"`
		Ordered     bool     `json:"ordered"`
		HoldOnDead  bool     `json:"hold_on_dead"`
	} `json:"settings"`
}

// checkGroup returns the group of a request, if the socket's user may create it.
func (l *library) checkGroup(r groupRequest) (config client.GroupConfig, _ error) {
	s := r.Settings
	start, from, err := notation.ParseStart(cmp.Or(s.From, "start"), time.Now().UTC())
	if s.MaxAttempts < 0 || r.Group == "" {
		err = errors.New("a group needs a name, and its max_attempts cannot be negative")
	}
	if err := cmp.Or(malformed(cmp.Or(err, message.CheckPatterns(s.Patterns))), l.mayUse(auth.Subscribe, r.Queue)); err != nil {
		return config, err
	}
	for _, queue := range []string{s.Results, s.DeadTo} {
		if queue == "" {
			continue
		}
		if err := l.mayUse(auth.Publish, queue); err != nil {
			return config, err
		}
	}
	return client.GroupConfig{
		Queue: r.Queue, Name: r.Group, Prefixes: s.Prefixes, Patterns: s.Patterns, FromNow: start == nil, From: from,
		MaxAttempts: s.MaxAttempts, AckTimeout: time.Duration(s.AckTimeout), MinBackoff: time.Duration(s.MinBackoff), MaxBackoff: time.Duration(s.MaxBackoff),
		Results: s.Results, AllResults: s.AllResults, DeadTo: s.DeadTo, Ordered: s.Ordered, HoldOnDead: s.HoldOnDead,
	}, nil
}

func (l *library) createGroup(ctx context.Context, tag []byte, args [][]byte) error {
	var r groupRequest
	if err := decodeOnly(args, &r); err != nil {
		return err
	}
	config, err := l.checkGroup(r)
	if err != nil {
		return err
	}
	return l.startRequest(ctx, tag, func(ctx context.Context, c *client.Client) (reply, error) {
		return reply{}, l.audit("create group", r.Queue+"/"+r.Group, c.CreateGroup(ctx, config))
	})
}

func (l *library) work(ctx context.Context, tag []byte, args [][]byte) error {
	var r struct {
		groupRequest
		Concurrency int  `json:"concurrency"`
		MaxJobs     int  `json:"max_jobs"`
		NoCreate    bool `json:"no_create"`
	}
	if err := decodeOnly(args, &r); err != nil {
		return err
	}
	if r.Concurrency < 0 || r.Concurrency > maxConcurrency || r.MaxJobs < 0 {
		return fmt.Errorf("%w: the concurrency is from 1 to %d, and max_jobs cannot be negative", errMalformed, maxConcurrency)
	}
	group, err := l.checkGroup(r.groupRequest)
	if err != nil {
		return err
	}
	config := client.WorkerConfig{GroupConfig: group, Concurrency: cmp.Or(r.Concurrency, 1), MaxJobs: r.MaxJobs, NoCreate: r.NoCreate}
	return l.startWorker(ctx, &worker{to: &libraryWork{l: l, tag: tag}, config: config})
}
