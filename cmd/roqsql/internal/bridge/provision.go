package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/roq-go/roq/client"
)

var errUnsuitable = errors.New("cannot use the queue")

// resultAttempts is how many crashes of roqsql one result may be caught in, or how often the database may refuse it.
const resultAttempts = 1000

// provision creates the queues and groups that are missing, and returns the name of the results queue. It changes
// nothing that is in order, so that a user without the admin right can run on what an admin has made.
func (c Config) provision(ctx context.Context, cluster *client.Client, source string) (results string, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	queue, err := ensureQueue(ctx, cluster, client.QueueConfig{Name: c.Queue, Keyed: &client.Keyed{}})
	if err != nil {
		return "", err
	}
	if queue.Keyed == nil {
		return "", fmt.Errorf("%w: %s is not keyed, so it cannot tell a row that is sent twice: name a new queue", errUnsuitable, c.Queue)
	}
	if c.isOutbox() {
		return "", nil
	}
	group, exists := findGroup(queue, c.Group)
	if exists && c.Table.Key != "" && !group.Ordered {
		return "", fmt.Errorf("%w: group %s of %s is not ordered, as --key-column needs: remove it, or name another with --group", errUnsuitable, c.Group, c.Queue)
	}
	if len(group.Prefixes)+len(group.Patterns) > 0 && !slices.Contains(group.Prefixes, "") {
		c.Log.Warn("the group selects keys, so rows with other keys will stay queued", "group", c.Group)
	}

	results = cmp.Or(group.Results, c.Queue+"."+c.Group+".results")
	resultsQueue, err := ensureQueue(ctx, cluster, client.QueueConfig{Name: results, Storage: &client.Storage{}, NoPlainPorts: true})
	if err != nil {
		return "", err
	}
	// Results are read as jobs, because retention spares what a group has not finished.
	if _, found := findGroup(resultsQueue, resultsGroup(source)); !found {
		err := cluster.CreateGroup(ctx, client.GroupConfig{Queue: results, Name: resultsGroup(source), MaxAttempts: resultAttempts, MaxBackoff: maxRetry})
		if err != nil {
			return "", err
		}
	}
	switch {
	case !exists:
		err = cluster.CreateGroup(ctx, client.GroupConfig{Queue: c.Queue, Name: c.Group, Results: results, AllResults: true, Ordered: c.Table.Key != ""})
	case !group.AllResults || group.Results == "":
		err = cluster.SetGroup(ctx, c.Queue, c.Group, client.GroupChange{Results: &results, AllResults: new(true)})
	}
	return results, err
}

func resultsGroup(source string) string { return "roqsql-" + source }

func ensureQueue(ctx context.Context, cluster *client.Client, config client.QueueConfig) (client.Queue, error) {
	queue, err := cluster.Queue(ctx, config.Name)
	if !errors.Is(err, client.ErrNoQueue) {
		return queue, err
	}
	config.IfNotExists = true
	if err := cluster.CreateQueue(ctx, config); err != nil {
		return queue, err
	}
	return cluster.Queue(ctx, config.Name)
}

func findGroup(queue client.Queue, name string) (client.Group, bool) {
	i := slices.IndexFunc(queue.Groups, func(g client.Group) bool { return g.Name == name })
	if i < 0 {
		return client.Group{}, false
	}
	return queue.Groups[i], true
}
