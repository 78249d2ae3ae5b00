package web

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/roq-go/roq/client"
)

// This file has the changes that can be made to hold only for the queue, and the rules, that the caller has seen.

func removeQueue(c apiRequest) (any, error) {
	query, err := c.query()
	switch {
	case err != nil:
		return nil, err
	case !query.Has("id"):
		return nil, c.RemoveQueue(c.ctx, c.name)
	case query.Get("id") == "":
		return nil, errors.New("id is empty: give the queue's, or leave it out")
	}
	return nil, c.RemoveQueueIf(c.ctx, c.name, query.Get("id"))
}

func setRules(c apiRequest, rules client.Rules) (any, error) { return nil, replaceRules(c, &rules) }

func clearRules(c apiRequest) (any, error) { return nil, replaceRules(c, nil) }

func replaceRules(c apiRequest, rules *client.Rules) error {
	query, err := c.query()
	switch {
	case err != nil:
		return err
	case len(query) == 0 && rules == nil:
		return c.ClearRules(c.ctx, c.name)
	case len(query) == 0:
		return c.SetRules(c.ctx, c.name, *rules)
	case query.Get("id") == "" || query.Get("was") == "":
		return errors.New("give both id, the queue's, and was, its present rules as JSON or null")
	}
	var was *client.Rules
	decoder := json.NewDecoder(strings.NewReader(query.Get("was")))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&was); err != nil {
		return fmt.Errorf("cannot read was as rules in JSON: %w", err)
	}
	return c.ReplaceRulesIf(c.ctx, c.name, query.Get("id"), was, rules)
}
