# Serves one HTTP CONNECT, by which the API server reaches webhooks and kubelets.
read -r _ target _
while read -r header && [ ${#header} -gt 1 ]; do :; done
printf 'HTTP/1.1 200 OK\r\n\r\n'
exec socat - "TCP:$target,connect-timeout=10"
