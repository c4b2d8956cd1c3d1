// Package dns owns the DNS server that an actor sees, the gateway's own lookups, and synthetic addresses. It knows
// nothing of policies.
package dns

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	wire "github.com/miekg/dns"
	"golang.org/x/time/rate"

	"github.com/sluice-dev/sluice/egress/internal/accept"
)

const (
	maxUDPSize = 1232
	ttlSeconds = 30

	maxPending     = 512
	maxConnections = 64
	idleTimeout    = 30 * time.Second
)

// The reasons for which a Server turns a query away by itself.
var (
	ErrOverLimit = errors.New("the actor is over its limit on DNS queries")
	ErrMalformed = errors.New("the message is not a standard DNS query with one question")
)

// Question is what an actor asked.
type Question struct {
	// Name is in lower case with no trailing dot. It may be no valid host name.
	Name string
	// Type is a record type, such as A or TXT.
	Type string
}

// Server answers one actor. It forwards nothing, so no byte of a query leaves except through Answer.
type Server struct {
	// Answer returns the records to reply with, which may be none. ErrNotFound becomes NXDOMAIN, and any other
	// error SERVFAIL.
	Answer func(context.Context, Question) ([]Record, error)
	// Refused is told of a query that does not reach Answer, before the reply is sent.
	Refused func(Question, error)
	// Limiter bounds the rate of queries.
	Limiter *rate.Limiter
}

// Serve answers until ctx ends. It then closes udp and tcp, and returns when no call of Answer or Refused is left.
func (s *Server) Serve(ctx context.Context, udp net.PacketConn, tcp net.Listener) {
	defer context.AfterFunc(ctx, func() { _, _ = udp.Close(), tcp.Close() })()
	var work sync.WaitGroup
	work.Go(func() { s.serveUDP(ctx, udp, &work) })
	slots := make(chan struct{}, maxConnections)
	accept.Loop(ctx, tcp, func(conn net.Conn) {
		if !spawn(&work, slots, func() { s.serveTCP(ctx, conn) }) {
			s.Refused(Question{}, ErrOverLimit)
			_ = conn.Close()
		}
	})
	work.Wait()
}

// spawn runs f in a goroutine, if a slot is free.
func spawn(work *sync.WaitGroup, slots chan struct{}, f func()) bool {
	select {
	case slots <- struct{}{}:
		work.Go(func() {
			defer func() { <-slots }()
			f()
		})
		return true
	default:
		return false
	}
}

func (s *Server) serveUDP(ctx context.Context, conn net.PacketConn, work *sync.WaitGroup) {
	slots := make(chan struct{}, maxPending)
	buf := make([]byte, maxUDPSize)
	for {
		n, from, err := conn.ReadFrom(buf)
		if err != nil {
			if !accept.Retry(ctx, err) {
				return
			}
			continue
		}
		send := func(reply []byte) {
			if reply != nil {
				_, _ = conn.WriteTo(reply, from) // the client asks again
			}
		}
		query, refusal := s.admit(buf[:n])
		if query == nil {
			send(refusal)
		} else if !spawn(work, slots, func() { send(s.answer(ctx, query, datagramSize(query))) }) {
			send(s.refuse(query, wire.RcodeRefused, ErrOverLimit))
		}
	}
}

func (s *Server) serveTCP(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	for {
		_ = conn.SetDeadline(time.Now().Add(idleTimeout))
		var size uint16
		if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
			return
		}
		if size > maxUDPSize {
			s.Refused(Question{}, ErrMalformed)
			return
		}
		packet := make([]byte, size)
		if _, err := io.ReadFull(conn, packet); err != nil {
			return
		}
		query, reply := s.admit(packet)
		if query != nil {
			reply = s.answer(ctx, query, wire.MaxMsgSize)
		}
		if reply == nil {
			return
		}
		if _, err := conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...)); err != nil {
			return
		}
	}
}

// admit returns the query in packet, or else the reply that refuses it, which is nil if it deserves none.
func (s *Server) admit(packet []byte) (query *wire.Msg, refusal []byte) {
	query = new(wire.Msg)
	switch err := query.Unpack(packet); {
	case err != nil || query.Response:
		s.Refused(Question{}, ErrMalformed)
		return nil, nil
	case query.Opcode != wire.OpcodeQuery || len(query.Question) != 1:
		return nil, s.refuse(query, wire.RcodeFormatError, ErrMalformed)
	case !s.Limiter.Allow():
		return nil, s.refuse(query, wire.RcodeRefused, ErrOverLimit)
	}
	return query, nil
}

func (s *Server) refuse(query *wire.Msg, code int, why error) []byte {
	s.Refused(question(query), why)
	return pack(query, code, nil, wire.MinMsgSize)
}

// answer returns a reply of at most size bytes.
func (s *Server) answer(ctx context.Context, query *wire.Msg, size int) []byte {
	records, err := s.Answer(ctx, question(query))
	switch {
	case errors.Is(err, ErrNotFound):
		return pack(query, wire.RcodeNameError, nil, size)
	case err != nil:
		return pack(query, wire.RcodeServerFailure, nil, size)
	case query.Question[0].Qclass != wire.ClassINET:
		records = nil
	}
	return pack(query, wire.RcodeSuccess, records, size)
}

// datagramSize is the largest reply that the client takes over UDP.
func datagramSize(query *wire.Msg) int {
	if options := query.IsEdns0(); options != nil {
		return min(max(int(options.UDPSize()), wire.MinMsgSize), maxUDPSize)
	}
	return wire.MinMsgSize
}

func question(query *wire.Msg) Question {
	if len(query.Question) == 0 {
		return Question{}
	}
	q := query.Question[0]
	return Question{Name: strings.ToLower(strings.TrimSuffix(q.Name, ".")), Type: wire.Type(q.Qtype).String()}
}

// pack leaves the SOA record out of a negative reply, so that no client caches a denial past a grant.
func pack(query *wire.Msg, code int, records []Record, size int) []byte {
	reply := new(wire.Msg).SetRcode(query, code)
	reply.RecursionAvailable, reply.Answer = true, records
	for _, record := range records {
		// The upstream resolver may have given the record under an alias or a search domain.
		header := record.Header()
		header.Name, header.Class, header.Ttl = query.Question[0].Name, wire.ClassINET, ttlSeconds
	}
	if query.IsEdns0() != nil {
		reply.SetEdns0(maxUDPSize, false)
	}
	// A reply that loses records says so, and the client asks again over TCP.
	reply.Truncate(size)
	packet, err := reply.Pack()
	if err != nil {
		return nil
	}
	return packet
}
