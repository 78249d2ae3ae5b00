package web

import (
	"errors"
	"strconv"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

type clusterReply struct {
	Hosts  []client.Host       `json:"hosts"`
	Queues []client.Queue      `json:"queues"`
	Stats  []client.QueueStats `json:"stats"`
}

func describeCluster(c apiRequest) (any, error) {
	hosts, err := list(c.Hosts(c.ctx))
	if err != nil {
		return nil, err
	}
	queues, queuesErr := list(c.Queues(c.ctx))
	stats, statsErr := list(c.AllStats(c.ctx))
	return clusterReply{hosts, queues, stats}, errors.Join(queuesErr, statsErr)
}

type queueBody struct {
	Name         string          `json:"name"`
	Host         string          `json:"host"`
	NoPlainPorts bool            `json:"no_plain_ports"`
	Storage      *client.Storage `json:"storage"`
}

func createQueue(c apiRequest, body queueBody) (any, error) {
	config := client.QueueConfig{Name: body.Name, Host: body.Host, NoPlainPorts: body.NoPlainPorts, Storage: body.Storage}
	if err := c.CreateQueue(c.ctx, config); err != nil {
		return nil, err
	}
	return c.Queue(c.ctx, body.Name)
}

type exchangeBody struct {
	Host string `json:"host"`
}

func addExchange(c apiRequest, body exchangeBody) (any, error) {
	return nil, c.AddExchange(c.ctx, c.name, body.Host)
}

func removeExchange(c apiRequest) (any, error) {
	id, err := strconv.Atoi(c.request.PathValue("id"))
	if err != nil {
		return nil, errors.New("an Exchange's ID is a number")
	}
	discard, err := c.flag("discard")
	if err != nil {
		return nil, err
	}
	if discard {
		return nil, c.DiscardExchange(c.ctx, c.name, id)
	}
	return nil, c.RemoveExchange(c.ctx, c.name, id)
}

func setStorage(c apiRequest, storage client.Storage) (any, error) {
	return nil, c.SetStorage(c.ctx, c.name, storage)
}

type previewReply struct {
	Deletes int64 `json:"deletes"`
}

func previewStorage(c apiRequest, storage client.Storage) (any, error) {
	deletes, err := c.PreviewStorage(c.ctx, c.name, storage)
	return previewReply{deletes}, err
}

func setRules(c apiRequest, rules client.Rules) (any, error) {
	return nil, c.SetRules(c.ctx, c.name, rules)
}

// salvageQueue asks first, as roqctl does: without ?yes=true it only says what would be lost.
func salvageQueue(c apiRequest) (any, error) {
	yes, err := c.flag("yes")
	if err != nil {
		return nil, err
	}
	v, err := c.VerifyQueue(c.ctx, c.name)
	if err != nil {
		return nil, err
	}
	for _, x := range v.Exchanges {
		if x.Salvage != nil && !yes {
			return nil, bsonproto.Failf(client.ReasonConflict, "add ?yes=true to salvage Exchange %d: %s", x.ID, x.Salvage)
		}
	}
	return c.SalvageQueue(c.ctx, v)
}
