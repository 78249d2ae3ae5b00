package web

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

// apiRequest is one request, with a client that has its login. The name is that of the queue or host in its path.
type apiRequest struct {
	*client.Client
	ctx      context.Context
	request  *http.Request
	writer   http.ResponseWriter
	response *http.ResponseController
	name     string
}

// handler returns the document to reply with, or nil for none.
type handler func(apiRequest) (any, error)

// apiHandlers returns the JSON API. It calls the GCM as an ordinary client with the login of the request.
// So it works on any host, and a user can do nothing here that the admin port would refuse.
func (s *Server) apiHandlers() map[string]handler {
	return map[string]handler{
		"GET /api/cluster":                         describeCluster,
		"GET /api/cluster/status":                  func(c apiRequest) (any, error) { return c.ClusterStatus(c.ctx) },
		"GET /api/hosts":                           func(c apiRequest) (any, error) { return list(c.Hosts(c.ctx)) },
		"GET /api/queues":                          func(c apiRequest) (any, error) { return list(c.Queues(c.ctx)) },
		"GET /api/stats":                           func(c apiRequest) (any, error) { return list(c.AllStats(c.ctx)) },
		"GET /api/events":                          func(c apiRequest) (any, error) { return list(c.Events(c.ctx)) },
		"POST /api/queues":                         withBody(createQueue),
		"GET /api/queues/{name}":                   func(c apiRequest) (any, error) { return c.Queue(c.ctx, c.name) },
		"GET /api/queues/{name}/stats":             func(c apiRequest) (any, error) { return c.Stats(c.ctx, c.name) },
		"GET /api/queues/{name}/peek":              s.peek,
		"DELETE /api/queues/{name}":                removeQueue,
		"POST /api/queues/{name}/stop":             byName((*client.Client).StopQueue),
		"POST /api/queues/{name}/start":            byName((*client.Client).StartQueue),
		"POST /api/queues/{name}/verify":           longRunning(func(c apiRequest) (any, error) { return c.VerifyQueue(c.ctx, c.name) }),
		"POST /api/queues/{name}/salvage":          longRunning(salvageQueue),
		"POST /api/queues/{name}/exchanges":        withBody(addExchange),
		"DELETE /api/queues/{name}/exchanges/{id}": removeExchange,
		"PUT /api/queues/{name}/storage":           setByName((*client.Client).SetStorage),
		"PUT /api/queues/{name}/storage/preview":   withBody(previewStorage),
		"PUT /api/queues/{name}/rules":             withBody(setRules),
		"DELETE /api/queues/{name}/rules":          clearRules,
		"POST /api/hosts/{name}/drain":             byName((*client.Client).DrainHost),
		"POST /api/hosts/{name}/resume":            byName((*client.Client).ResumeHost),
		"DELETE /api/hosts/{name}":                 byName((*client.Client).RemoveHost),

		"POST /api/queues/{name}/messages":                        s.publish,
		"GET /api/queues/{name}/messages":                         ownPage(s.listMessages),
		"GET /api/queues/{name}/messages/newest":                  ownPage(s.listNewest),
		"GET /api/queues/{name}/messages/{place}":                 ownPage(s.withMessage(showMessage)),
		"GET /api/queues/{name}/messages/{place}/payload":         ownPage(s.withMessage(downloadPayload)),
		"GET /api/queues/{name}/last":                             ownPage(s.withLast(showMessage)),
		"GET /api/queues/{name}/last/payload":                     ownPage(s.withLast(downloadPayload)),
		"DELETE /api/queues/{name}/last":                          forgetLast,
		"GET /api/queues/{name}/stream":                           ownPage(s.stream),
		"POST /api/queues/{name}/purge":                           longRunning(withBody(purgeQueue)),
		"GET /api/queues/{name}/export":                           ownPage(s.exportQueue),
		"POST /api/queues/{name}/import":                          s.importQueue,
		"GET /api/queues/{name}/subscribers":                      listSubscribers,
		"POST /api/queues/{name}/subscribers/{subscriber}/rewind": withBody(rewindSubscriber),
		"DELETE /api/queues/{name}/subscribers/{subscriber}":      removeSubscriber,

		"GET /api/queues/{name}/groups":                     func(c apiRequest) (any, error) { return listGroups(c) },
		"GET /api/queues/{name}/groups/{group}":             showGroup,
		"PUT /api/queues/{name}/groups/{group}":             withBody(createGroup),
		"PATCH /api/queues/{name}/groups/{group}":           withBody(setGroup),
		"DELETE /api/queues/{name}/groups/{group}":          byGroup((*client.Client).RemoveGroup),
		"POST /api/queues/{name}/groups/{group}/pause":      byGroup((*client.Client).PauseGroup),
		"POST /api/queues/{name}/groups/{group}/resume":     byGroup((*client.Client).ResumeGroup),
		"POST /api/queues/{name}/groups/{group}/purge":      longRunning(withBody(purgeGroup)),
		"POST /api/queues/{name}/groups/{group}/rewind":     longRunning(withBody(rewindGroup)),
		"GET /api/queues/{name}/groups/{group}/dead":        s.listDead,
		"POST /api/queues/{name}/groups/{group}/dead/retry": onDeadJobs((*client.Client).RetryDead, (*client.Client).RetryDeadJobs),
		"POST /api/queues/{name}/groups/{group}/dead/purge": onDeadJobs((*client.Client).PurgeDead, (*client.Client).PurgeDeadJobs),

		"/api/": func(c apiRequest) (any, error) {
			return nil, fmt.Errorf("the API has no %s %.200s", c.request.Method, c.request.URL.Path)
		},
	}
}

func (s *Server) serveAPI(handle handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var doc any
		c, err := s.clients.acquire(r.Context(), loginOf(r))
		if err == nil {
			defer s.clients.release(c)
			doc, err = handle(apiRequest{c.Client, r.Context(), r, w, http.NewResponseController(w), r.PathValue("name")})
		}
		respond(w, doc, err)
	}
}

// withBody decodes the request's body, and passes it to handle.
func withBody[T any](handle func(apiRequest, T) (any, error)) handler {
	return func(c apiRequest) (any, error) {
		var body T
		if err := decode(c.request, &body); err != nil {
			return nil, err
		}
		return handle(c, body)
	}
}

// longRunning replaces the server's limit on the time to a reply, for a request that may go through a whole log.
func longRunning(handle handler) handler {
	const timeout = time.Hour
	return func(c apiRequest) (any, error) {
		if err := c.response.SetWriteDeadline(time.Now().Add(timeout + time.Minute)); err != nil {
			return nil, err
		}
		ctx, cancel := context.WithTimeout(c.ctx, timeout)
		defer cancel()
		c.ctx = ctx
		return handle(c)
	}
}

// awaitTurn takes one of the slots, which the caller must release. The error names what has them all.
func awaitTurn(ctx context.Context, slots *semaphore.Weighted, others string) error {
	ctx, cancel := context.WithTimeout(ctx, turnTimeout)
	defer cancel()
	if slots.Acquire(ctx, 1) != nil {
		return bsonproto.Failf(client.ReasonBusy, "this host is busy with %s: try again", others)
	}
	return nil
}

// byName makes a handler of a client method that needs only the name in the path.
func byName(do func(*client.Client, context.Context, string) error) handler {
	return func(c apiRequest) (any, error) { return nil, do(c.Client, c.ctx, c.name) }
}

// setByName is like [byName], for a method that also takes the request's body.
func setByName[T any](set func(*client.Client, context.Context, string, T) error) handler {
	return withBody(func(c apiRequest, body T) (any, error) { return nil, set(c.Client, c.ctx, c.name, body) })
}

// list makes an empty list [] and not null.
func list[T any](items []T, err error) ([]T, error) { return append([]T{}, items...), err }

type clusterReply struct {
	Hosts        []client.Host       `json:"hosts"`
	Queues       []client.Queue      `json:"queues"`
	Stats        []client.QueueStats `json:"stats"`
	RuleDefaults ruleDefaults        `json:"rule_defaults"`
	Login        *loginReply         `json:"login,omitempty"`
}

// ruleDefaults is what holds for scaling rules that set no maximum, or no cooldown.
type ruleDefaults struct {
	Max                 int   `json:"max"`
	AfterScaleOutMillis int64 `json:"after_scale_out_ms"`
	BeforeScaleInMillis int64 `json:"before_scale_in_ms"`
}

func describeCluster(c apiRequest) (any, error) {
	hosts, err := list(c.Hosts(c.ctx))
	if err != nil {
		return nil, err
	}
	queues, queuesErr := list(c.Queues(c.ctx))
	stats, statsErr := list(c.AllStats(c.ctx))
	defaults := ruleDefaults{
		bsonproto.DefaultMaxExchanges(len(hosts)), client.DefaultScaleOutCooldown.Milliseconds(), client.DefaultScaleInCooldown.Milliseconds(),
	}
	return clusterReply{hosts, queues, stats, defaults, describeLogin(loginOf(c.request).caller, queues)}, errors.Join(queuesErr, statsErr)
}

type queueBody struct {
	Name         string          `json:"name"`
	Host         string          `json:"host"`
	NoPlainPorts bool            `json:"no_plain_ports"`
	Storage      *client.Storage `json:"storage"`
	Keyed        *client.Keyed   `json:"keyed"`
	IfNotExists  bool            `json:"if_not_exists"`
}

func createQueue(c apiRequest, body queueBody) (any, error) {
	config := client.QueueConfig{
		Name: body.Name, Host: body.Host, NoPlainPorts: body.NoPlainPorts, Storage: body.Storage, Keyed: body.Keyed, IfNotExists: body.IfNotExists,
	}
	if err := c.CreateQueue(c.ctx, config); err != nil {
		return nil, err
	}
	queue, err := c.Queue(c.ctx, body.Name)
	return created{queue}, err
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

type previewReply struct {
	Deletes int64 `json:"deletes"`
}

func previewStorage(c apiRequest, storage client.Storage) (any, error) {
	deletes, err := c.PreviewStorage(c.ctx, c.name, storage)
	return previewReply{deletes}, err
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
