package web

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

// apiRequest is one request, with a client that has its login. The name is that of the queue or host in its path.
type apiRequest struct {
	*client.Client
	publishers *publishers
	ctx        context.Context
	request    *http.Request
	writer     http.ResponseWriter
	response   *http.ResponseController
	name       string
	// parameters names those that the route takes in its query.
	parameters []string
	onEvict    func(peer string)
}

// handler returns the document to reply with, or nil for none.
type handler func(apiRequest) (any, error)

func (s *Server) serveAPI(route route) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if coding := strings.Join(r.Header.Values("Content-Encoding"), ", "); r.ContentLength != 0 && coding != "" && !strings.EqualFold(coding, "identity") {
			w.Header().Set("Accept-Encoding", "identity")
			fail(w, http.StatusUnsupportedMediaType, fmt.Errorf("the API does not decode the Content-Encoding %.40q: send the body without it", coding))
			return
		}
		var doc any
		c, err := s.clients.acquire(r.Context(), loginOf(r))
		if err == nil {
			defer s.clients.release(c)
			doc, err = route.handle(apiRequest{c.Client, c.publishers, r.Context(), r, w, http.NewResponseController(w), r.PathValue("name"), route.query, s.onEvict})
		}
		respond(w, doc, err)
	}
}

// refuseUnknown answers a request that matches none of the routes, in JSON as a [http.ServeMux] would not.
func refuseUnknown(routes []route) http.HandlerFunc {
	known := http.NewServeMux()
	for _, route := range routes {
		known.Handle(route.pattern, http.NotFoundHandler())
	}
	return func(w http.ResponseWriter, r *http.Request) {
		methods := []string{http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete}
		allowed := strings.Join(slices.DeleteFunc(methods, func(method string) bool {
			_, pattern := known.Handler(&http.Request{Method: method, URL: r.URL})
			return pattern == ""
		}), ", ")
		err := fmt.Errorf("the API has no %.20s %.200s", r.Method, r.URL.Path)
		if allowed == "" {
			fail(w, http.StatusNotFound, err)
			return
		}
		w.Header().Set("Allow", allowed)
		fail(w, http.StatusMethodNotAllowed, fmt.Errorf("%w: that path takes %s", err, allowed))
	}
}

// allowReplyAfter replaces the server's limit on the time to a reply, for a request that may wait so long.
func (c apiRequest) allowReplyAfter(wait time.Duration) error {
	return c.response.SetWriteDeadline(time.Now().Add(wait + transferTime(0)))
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
		if err := c.allowReplyAfter(timeout); err != nil {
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
	if err := c.CreateQueue(c.ctx, client.QueueConfig(body)); err != nil {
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
