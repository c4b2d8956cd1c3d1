import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.net.http.WebSocket;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;

/** Prints the body of an https URL, and then what a wss URL answers to a message. */
public class Fetch {
    public static void main(String[] args) throws Exception {
        var client = HttpClient.newHttpClient();
        var request = HttpRequest.newBuilder(URI.create(args[0])).build();
        System.out.println(client.send(request, HttpResponse.BodyHandlers.ofString()).body());

        var answer = new CompletableFuture<String>();
        var socket = client.newWebSocketBuilder().buildAsync(URI.create(args[1]), new WebSocket.Listener() {
            private final StringBuilder message = new StringBuilder();

            @Override
            public CompletionStage<?> onText(WebSocket from, CharSequence text, boolean last) {
                message.append(text);
                if (last) {
                    answer.complete(message.toString());
                }
                from.request(1);
                return null;
            }
        }).get();
        socket.sendText("ping", true);
        System.out.println(answer.get());
    }
}
