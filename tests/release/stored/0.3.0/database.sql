BEGIN TRANSACTION;
CREATE TABLE "django_celery_watermarks_deadletter" ("id" integer NOT NULL PRIMARY KEY AUTOINCREMENT, "letter_id" varchar(255) NOT NULL, "task" varchar(255) NOT NULL, "task_id" varchar(255) NOT NULL, "queue" varchar(255) NOT NULL, "reason" varchar(32) NOT NULL, "detail" text NOT NULL, "exception" varchar(255) NOT NULL, "traceback" text NOT NULL, "worker" varchar(255) NOT NULL, "starts" integer unsigned NOT NULL CHECK ("starts" >= 0), "buried_at" datetime NOT NULL, "enqueued_at" datetime NULL, "envelope" BLOB NOT NULL, "kind" varchar(32) NOT NULL, "exact" text NOT NULL, "searchable" text NOT NULL, "replaying_to" text NOT NULL, "root_id" varchar(255) NOT NULL, "inbox_key" varchar(32) NOT NULL, "tenant" varchar(255) NULL, CONSTRAINT "watermarks_dead_unique" UNIQUE ("letter_id", "queue"));
INSERT INTO "django_celery_watermarks_deadletter" VALUES(1,'9ke_KQ_jo4PrzDYK','note','40815b18-ba15-441e-919e-202223b7f3de','celery','rejected','Its consumer rejected it without asking for a redelivery.','','','',1,'2026-12-29 18:08:52.811000','2026-12-29 18:08:52.739000',X'025B226E6F7465222C2267656E323736303440766D222C2228276172636869766564206C6574746572272C29222C227B7D222C2232616563633066312D653166342D333738352D393633322D656436313532626139383831222C22222C2263656C657279222C302C312C7B7D2C7B7D5D0A5B5B226172636869766564206C6574746572225D2C207B7D','f1b634cb123d8b5e6f3801854d134f4c','','note
its consumer rejected it without asking for a redelivery.
(''archived letter'',)
{}','','40815b18-ba15-441e-919e-202223b7f3de','','');
INSERT INTO "django_celery_watermarks_deadletter" VALUES(2,'19h6m0D0bKnY_aEt','note','b28d77de-49af-489b-a150-4cee3e006f0c','celery','failed','','','Traceback (most recent call last):
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
  a frame
','',1,'2026-12-29 18:08:52.872000','2026-12-29 18:08:52.870000',X'025B226E6F7465222C2267656E323736303440766D222C2228276C657474657220696E205265646973272C29222C227B7D222C2232616563633066312D653166342D333738352D393633322D656436313532626139383831222C22222C2263656C657279222C302C312C7B7D2C7B7D5D0A5B5B226C657474657220696E205265646973225D2C207B7D','ca3204dfa665dc97dd2b3ee47d1421d7','','note
(''letter in redis'',)
{}','','b28d77de-49af-489b-a150-4cee3e006f0c','','');
CREATE TABLE "django_celery_watermarks_inboxentry" ("id" integer NOT NULL PRIMARY KEY AUTOINCREMENT, "key" varchar(32) NOT NULL UNIQUE, "task" varchar(255) NOT NULL, "task_id" varchar(255) NOT NULL, "root_id" varchar(255) NOT NULL, "created_at" datetime NOT NULL, "ignored" bool NOT NULL, "result" BLOB NULL, "content_type" varchar(255) NOT NULL, "content_encoding" varchar(32) NOT NULL);
INSERT INTO "django_celery_watermarks_inboxentry" VALUES(1,'ca9b4dca3ad9b6e180668334787e9cc6','note_once','once','once','2026-12-29 18:08:53.212842',0,X'22616C726561647920636F6D6D697474656422','application/json','utf-8');
CREATE TABLE "django_celery_watermarks_letterjob" ("id" integer NOT NULL PRIMARY KEY AUTOINCREMENT, "action" varchar(16) NOT NULL, "criteria" text NOT NULL CHECK ((JSON_VALID("criteria") OR "criteria" IS NULL)), "to" text NOT NULL, "force" bool NOT NULL, "requested_by" varchar(255) NOT NULL, "created_at" datetime NOT NULL, "total" bigint unsigned NOT NULL CHECK ("total" >= 0), "done" bigint unsigned NOT NULL CHECK ("done" >= 0), "left" text NOT NULL CHECK ((JSON_VALID("left") OR "left" IS NULL)), "last_buried_at" datetime NULL, "last_id" bigint NOT NULL, "held_until" datetime NOT NULL, "last_error" text NOT NULL, "is_stopping" bool NOT NULL, "finished_at" datetime NULL, "due_at" datetime NULL, "full_queues" text NULL CHECK ((JSON_VALID("full_queues") OR "full_queues" IS NULL)), "in_doubt" integer unsigned DEFAULT 0 NOT NULL CHECK ("in_doubt" >= 0), "rate" real NULL, "summary" text NULL CHECK ((JSON_VALID("summary") OR "summary" IS NULL)), "token" varchar(32) NULL UNIQUE, "wait" bool DEFAULT 0 NOT NULL);
CREATE TABLE "django_celery_watermarks_letterpart" ("id" integer NOT NULL PRIMARY KEY AUTOINCREMENT, "letter_pk" bigint NOT NULL, "data" BLOB NOT NULL);
CREATE TABLE "django_celery_watermarks_lettertally" ("kind" varchar(32) NOT NULL PRIMARY KEY, "task" varchar(255) NOT NULL, "exception" varchar(255) NOT NULL, "queue" varchar(255) NOT NULL, "reason" varchar(32) NOT NULL, "exact" text NOT NULL, "letters" bigint NOT NULL);
INSERT INTO "django_celery_watermarks_lettertally" VALUES('f1b634cb123d8b5e6f3801854d134f4c','note','','celery','rejected','',1);
INSERT INTO "django_celery_watermarks_lettertally" VALUES('ca3204dfa665dc97dd2b3ee47d1421d7','note','','celery','failed','',1);
CREATE TABLE "django_celery_watermarks_outboxmessage" ("id" integer NOT NULL PRIMARY KEY AUTOINCREMENT, "task" varchar(255) NOT NULL, "task_id" varchar(255) NOT NULL, "queue" varchar(255) NOT NULL, "created_at" datetime NOT NULL, "written_by" varchar(255) NOT NULL, "written_by_id" varchar(255) NOT NULL, "publish_id" varchar(32) NOT NULL, "envelope" BLOB NOT NULL, "lane" smallint unsigned NOT NULL CHECK ("lane" >= 0), "due_ms" bigint NOT NULL, "idempotency_key" varchar(32) NOT NULL, "extras" text NULL CHECK ((JSON_VALID("extras") OR "extras" IS NULL)), "root_id" varchar(255) NOT NULL, "inbox_key" varchar(32) NOT NULL, "paced_for" varchar(255) NOT NULL, "attempts" smallint unsigned NOT NULL CHECK ("attempts" >= 0), "next_attempt_at" datetime NULL, "last_error" text NOT NULL, "delivered_at" datetime NULL, "resends" integer unsigned NOT NULL CHECK ("resends" >= 0), "tenant" varchar(255) DEFAULT '' NOT NULL, "ordering_key" varchar(32) DEFAULT '' NOT NULL);
INSERT INTO "django_celery_watermarks_outboxmessage" VALUES(1,'note','6d5e00be-f143-4f87-b528-b10b94f3f1a4','celery','2026-12-29 18:08:53.228975','','','_rdQz0WDU_UxH80V',X'025B226E6F7465222C2267656E323736303440766D222C22282764656C69766572656420726F77272C29222C227B7D222C2232616563633066312D653166342D333738352D393633322D656436313532626139383831222C22222C2263656C657279222C302C312C7B7D2C7B7D5D0A5B5B2264656C69766572656420726F77225D2C207B7D',1,0,'',NULL,'6d5e00be-f143-4f87-b528-b10b94f3f1a4','','',0,NULL,'','2026-12-29 18:08:53.269387',0,'','');
INSERT INTO "django_celery_watermarks_outboxmessage" VALUES(2,'note','47e09634-3dbc-480a-b7aa-f3d8be7421b1','celery','2026-12-29 18:08:53.282813','','','sEVBWslK80p2fXV0',X'025B226E6F7465222C2267656E323736303440766D222C22282770656E64696E6720726F77272C29222C227B7D222C2232616563633066312D653166342D333738352D393633322D656436313532626139383831222C22222C2263656C657279222C302C312C7B7D2C7B7D5D0A5B5B2270656E64696E6720726F77225D2C207B7D',1,0,'',NULL,'47e09634-3dbc-480a-b7aa-f3d8be7421b1','','',0,NULL,'',NULL,0,'','');
INSERT INTO "django_celery_watermarks_outboxmessage" VALUES(3,'note','b85515c1-8569-4245-8e89-6ea82b4cb639','full','2026-12-29 18:08:53.287479','','','6pJMN6iOi7gON30W',X'025B226E6F7465222C2267656E323736303440766D222C225B27706163656420726F77275D222C227B7D222C2232616563633066312D653166342D333738352D393633322D656436313532626139383831222C22222C2266756C6C222C302C312C7B7D2C7B7D5D0A5B5B22706163656420726F77225D2C207B7D',1,0,'',NULL,'b85515c1-8569-4245-8e89-6ea82b4cb639','','full',0,NULL,'',NULL,0,'','');
CREATE TABLE "django_celery_watermarks_relayheartbeat" ("id" varchar(32) NOT NULL PRIMARY KEY, "name" varchar(255) NOT NULL, "seen_at" datetime NOT NULL, "fault" text NOT NULL);
CREATE TABLE "django_migrations" ("id" integer NOT NULL PRIMARY KEY AUTOINCREMENT, "app" varchar(255) NOT NULL, "name" varchar(255) NOT NULL, "applied" datetime NOT NULL);
INSERT INTO "django_migrations" VALUES(1,'django_celery_watermarks','0001_initial','2026-12-29 18:08:52.561705');
INSERT INTO "django_migrations" VALUES(2,'django_celery_watermarks','0002_notify_the_relay','2026-12-29 18:08:52.564138');
INSERT INTO "django_migrations" VALUES(3,'django_celery_watermarks','0003_exact_text_on_mysql','2026-12-29 18:08:52.566392');
INSERT INTO "django_migrations" VALUES(4,'django_celery_watermarks','0004_letter_parts','2026-12-29 18:08:52.570942');
INSERT INTO "django_migrations" VALUES(5,'django_celery_watermarks','0005_gather_tenants_rows','2026-12-29 18:08:52.572758');
INSERT INTO "django_migrations" VALUES(6,'django_celery_watermarks','0006_relay_heartbeats','2026-12-29 18:08:52.576316');
INSERT INTO "django_migrations" VALUES(7,'django_celery_watermarks','0007_letter_tenants_and_job_options','2026-12-29 18:08:52.610102');
INSERT INTO "django_migrations" VALUES(8,'django_celery_watermarks','0008_tenants_and_order','2026-12-29 18:08:52.627803');
INSERT INTO "django_migrations" VALUES(9,'django_celery_watermarks','0009_message_permissions','2026-12-29 18:08:52.630794');
CREATE INDEX "watermarks_dead_age" ON "django_celery_watermarks_deadletter" ("buried_at", "id");
CREATE INDEX "watermarks_dead_kind" ON "django_celery_watermarks_deadletter" ("kind", "buried_at", "id");
CREATE INDEX "watermarks_dead_task_id" ON "django_celery_watermarks_deadletter" ("task_id");
CREATE INDEX "watermarks_dead_root" ON "django_celery_watermarks_deadletter" ("root_id");
CREATE INDEX "watermarks_dead_key" ON "django_celery_watermarks_deadletter" ("inbox_key");
CREATE INDEX "watermarks_inbox_age" ON "django_celery_watermarks_inboxentry" ("created_at", "id");
CREATE INDEX "django_celery_watermarks_letterpart_letter_pk_13dc747e" ON "django_celery_watermarks_letterpart" ("letter_pk");
CREATE INDEX "django_celery_watermarks_letterjob_finished_at_657b73b9" ON "django_celery_watermarks_letterjob" ("finished_at");
CREATE INDEX "watermarks_dead_tenant" ON "django_celery_watermarks_deadletter" ("tenant", "buried_at", "id");
CREATE INDEX "watermarks_outbox_root" ON "django_celery_watermarks_outboxmessage" ("root_id");
CREATE INDEX "watermarks_outbox_key" ON "django_celery_watermarks_outboxmessage" ("inbox_key");
CREATE INDEX "watermarks_outbox_lines" ON "django_celery_watermarks_outboxmessage" ("delivered_at", "paced_for", "tenant", "id");
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('django_migrations',9);
INSERT INTO "sqlite_sequence" VALUES('django_celery_watermarks_letterjob',0);
INSERT INTO "sqlite_sequence" VALUES('django_celery_watermarks_outboxmessage',3);
INSERT INTO "sqlite_sequence" VALUES('django_celery_watermarks_deadletter',2);
INSERT INTO "sqlite_sequence" VALUES('django_celery_watermarks_inboxentry',1);
COMMIT;
