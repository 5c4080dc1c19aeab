{
 "model": "work",
 "models": {
  "work": {
   "provider": "openai-compatible",
   "base_url": "http://127.0.0.1:44973/v1",
   "api_key": "${WORK_KEY}",
   "name": "scripted",
   "price": {
    "input": 3.0,
    "output": 15.0
   }
  }
 },
 "timezone": "UTC",
 "server": {
  "port": 0
 },
 "approvals": {
  "expire_after": "36000d"
 },
 "retention": "36000d",
 "bus": {
  "name": "me"
 }
}