package main

import (
	"fmt"
	"math"
	"os/signal"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice-dev/sluice/internal/process"
	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/control"
)

func portForwardCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "port-forward NAME [LOCAL:]PORT...",
		Short: "Forward ports of this machine's 127.0.0.1 to an actor, until interrupted",
		Long: `Forward ports of this machine's 127.0.0.1 to an actor, until interrupted. A LOCAL of 0, or none before the colon, takes
any free port. Each connection wakes the actor, and the actor's server may listen on localhost alone.`,
		Args: arguments(2, math.MaxInt), ValidArgsFunction: completer{g}.actor,
		RunE: func(command *cobra.Command, args []string) error {
			name, err := parseActor(args[0])
			if err != nil {
				return err
			}
			pairs := make([]control.PortPair, len(args)-1)
			for i, arg := range args[1:] {
				if pairs[i], err = parsePortPair(arg); err != nil {
					return err
				}
			}
			ctx, stop := signal.NotifyContext(command.Context(), process.StopSignals()...)
			defer stop()
			return g.client.ForwardPorts(ctx, g.namespace, name, pairs, func(pair control.PortPair) {
				fmt.Printf("forwarding 127.0.0.1:%d to port %d of actor/%s\n", pair.Local, pair.Remote, name)
			}, tell)
		},
	}
}

func parsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("%q is not a port: write a number from 1 to 65535", text)
	}
	return uint16(port), nil
}

func parsePortPair(text string) (pair control.PortPair, err error) {
	local, remote, both := strings.Cut(text, ":")
	if !both {
		remote = local
	}
	if pair.Remote, err = parsePort(remote); err == nil && local != "" && local != "0" {
		pair.Local, err = parsePort(local)
	}
	return pair, err
}

func urlCommand(g *globals) *cobra.Command {
	var lifetime time.Duration
	command := &cobra.Command{
		Use:   "url NAME PORT [--for 1h]",
		Short: "Print a signed link that opens one port of an actor to whoever has it, for a while",
		Args:  arguments(2, 2), ValidArgsFunction: completer{g}.actor,
		RunE: func(command *cobra.Command, args []string) error {
			name, err := parseActor(args[0])
			if err != nil {
				return err
			}
			port, err := parsePort(args[1])
			if err != nil {
				return err
			}
			link, err := g.client.Service.SignLink(command.Context(), &servicev1.SignLinkRequest{
				Namespace: g.namespace, Name: name, Port: uint32(port), Lifetime: durationpb.New(lifetime),
			})
			if err == nil {
				_, err = fmt.Println(link.GetUrl())
			}
			return err
		},
	}
	durationVar(command.Flags(), &lifetime, "for", time.Hour, "how long the link works")
	return command
}
